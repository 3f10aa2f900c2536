from team_tasks import Signs


def make_warehouse():
    return Signs(agents=3)
