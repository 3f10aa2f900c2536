"""Which runs count, under which names, and with what scores."""

import shutil
from pathlib import Path

import pytest
from report_tools import store, store_seeds

from torchrl_ext import UsageError
from torchrl_ext.reports import figures, report


@pytest.fixture(autouse=True)
def drawn(monkeypatch):
    """The settings that the figures would show. Drawing takes most of a report's time."""
    shown = []

    def draw(comparison, settings):
        shown[:] = settings
        return {}

    monkeypatch.setattr(figures, "draw", draw)
    return shown


def scores(made, column="iqm"):
    return made.table.set_index(["task", "setting"])[column].to_dict()


def noted(made, words):
    return any(words in note for note in made.notes)


def test_settings_are_named_by_what_differs_within_their_recipe():
    store_seeds("r/a", [1, 2, 6], optim={"lr": 0.001}, clip=0.2)
    store_seeds("r/deep/er/b", [4], optim={"lr": {"start": 0.01, "end": 0.0}}, clip=0.2)
    store_seeds("r/c", [5], recipe="sac", optim={"lr": 0.5}, tau=0.1)
    made = report("r")
    assert list(made.table.setting) == ["sac", "ppo lr=0.01→0", "ppo lr=0.001"]
    assert list(made.table.iqm) == pytest.approx([5, 4, 3])
    assert list(made.table.low.isna()) == [True, True, False]
    assert made.table.differences[2] == "optim.lr=0.001"


def test_keys_that_cannot_change_results_make_no_setting_unless_asked_for():
    store("r/0", 1, 0, gamma=1, compile=True, logger={"name": "wandb"}, start_from="a/seed=0")
    store("r/1", 3, 1, gamma=1.0, compile=False, eval={"every": 5}, start_from="a/seed=1")
    assert scores(report("r")) == {("Cart", "ppo"): 2}
    split = report("r", by="compile")
    assert list(split.table.setting) == ["ppo compile=false", "ppo compile=true"]


def test_a_run_from_before_a_key_existed_has_its_default():
    store("r/old", 1, 0)
    store("r/new", 3, 1, self_play={"pool": 0})
    assert scores(report("r")) == {("Cart", "ppo"): 2}


def test_names_stay_short_and_distinct():
    for index in range(2):
        store(f"r/long{index}", index, **{f"a_long_key_{n}": index for n in range(5)})
        store(f"r/near{index}", 2 + index, recipe="sac", tau=0.123456701 + index * 1e-9)
    made = report("r")
    assert list(made.table.setting) == ["sac #2", "sac #1", "ppo #2", "ppo #1"]
    assert made.table.differences[1] == "tau=0.123456701"
    store("r/short", 9, recipe="dqn", frames=40)
    assert list(report("r").table.setting[:2]) == ["dqn (40 frames)", "sac #2 (100 frames)"]


def test_an_envs_arguments_make_another_task():
    store("r/a", 1, env={"id": "Pole", "kwargs": {"g": 9}})
    store("r/b", 2, env={"id": "Pole", "kwargs": {}})
    assert set(report("r").runs.task) == {"Pole g=9", "Pole g=null"}


def two_tasks():
    store_seeds("r/1", [0, 10], env="A", frames=100, gamma=0.9)
    store_seeds("r/2", [5, 5], env="A", frames=100, recipe="sac")
    store_seeds("r/3", [-900, -500], env="B", frames=200, gamma=0.5)
    store_seeds("r/4", [-300, -100], env="B", frames=200, recipe="sac")


def test_tasks_are_pooled_on_their_own_scales_and_with_their_own_hyperparameters():
    two_tasks()
    made = report("r")
    # ppo has 0, 1, 0, 0.5 and sac has 0.5, 0.5, 0.75, 1.
    assert scores(made)["2 tasks, normalised", "ppo"] == pytest.approx(0.25)
    assert scores(made)["2 tasks, normalised", "sac"] == pytest.approx(0.625)
    assert scores(made)["B", "ppo"] == -700
    assert noted(made, "worst and best runs")
    assert not noted(made, "different numbers of frames")


def test_given_ranges_fix_the_scale():
    two_tasks()
    made = report("r", ranges={"A": (0, 100), "B": (-1000, 0)})
    assert scores(made)["2 tasks, normalised", "ppo"] == pytest.approx(0.1)  # 0, 0.1, 0.1, 0.5
    assert not noted(made, "worst and best runs")


def test_a_setting_or_a_task_with_gaps_is_kept_out_of_the_pool(drawn):
    two_tasks()
    store("r/5", 7, env="A", recipe="dqn")
    store("r/6", 1, env="C", recipe="td3")
    made = report("r", top=2)
    assert list(made.table.setting[made.table.task == "2 tasks, normalised"]) == ["sac", "ppo"]
    assert noted(made, "leaves out C, dqn, td3")
    assert drawn == ["sac", "ppo", "td3"]


def test_unequal_budgets_are_named_and_can_be_levelled():
    store("r/a", 10, frames=2000)
    store("r/b", 12, frames=4000, recipe="sac")
    made = report("r")
    assert scores(made) == {("Cart", "ppo (2k frames)"): 10, ("Cart", "sac (4k frames)"): 12}
    assert noted(made, "different numbers of frames")
    assert list(report("r", frames=2000).runs.score) == [10, 6]
    late = report("r", frames=3000).runs
    assert (list(late.status), late.score[1]) == (["unscored", "finished"], 9)


def test_unfinished_and_damaged_runs_are_listed_and_not_scored():
    runs = store_seeds("r", [1, 3, 100, 100, 100, 100])
    (runs[1] / "metrics.csv").write_text("frames;seconds\n1;2\n")
    (runs[2] / "result.json").unlink()
    with (runs[2] / "metrics.csv").open("a") as file:
        file.write("12")
    (runs[3] / "result.json").write_text('{"eval_re')
    (runs[4] / "config.yaml").write_text("a: [")
    (runs[5] / "result.json").write_text('{"frames": 100, "eval_return": NaN}')
    Path("r/other").mkdir()
    Path("r/other/config.yaml").write_text("another: program")
    made = report("r")
    statuses = ["finished", "finished", "unfinished", "damaged", "damaged", "unscored"]
    assert list(made.runs.status) == statuses
    assert made.runs.remark[1].startswith("no curve")
    assert noted(made, "missing from the curves: 1")
    assert made.runs.frames[2] == 100
    assert made.table[["iqm", "runs", "unfinished"]].to_numpy().tolist() == [[2, 2, 3]]


def test_a_run_or_a_seed_counts_once():
    store("r/a", 50, finished=False)
    store("r/b", 1)
    store("r/c", 100)
    shutil.copytree(store("r/d", 3, seed=1), "r/e")
    Path("r/link").symlink_to(Path("r/b").absolute())
    Path("r/loop").symlink_to(Path("r").absolute())
    made = report("r", "r/b", Path("r").absolute())
    assert list(made.runs.status) == ["repeated", "finished", "repeated", "finished", "repeated"]
    assert scores(made) == {("Cart", "ppo"): 2}


def test_the_tuned_setting_is_scored_on_its_fresh_seeds_alone(drawn):
    store_seeds("t/trials/0", [9, 9], gamma=0.9)
    store_seeds("t/trials/1", [1], gamma=0.5, finished=False)
    store_seeds("t/best/trial=0", [4, 6], first=2, gamma=0.9)
    made = report("t")
    assert list(made.table.setting) == drawn == ["ppo tuned", "ppo trial 0", "ppo trial 1"]
    assert list(made.table.iqm.fillna(-1)) == [5, 9, -1]
    assert made.table.differences[0] == "gamma=0.9"
    store_seeds("sac", [7], recipe="sac")
    assert len(report("t", "sac").table) == 4
    assert drawn == ["sac", "ppo tuned"]


def test_the_runs_own_metric_is_the_default():
    run = store("r", 5, eval={"metric": "eval_win"})
    (run / "result.json").write_text('{"frames": 100, "eval_return": 5, "eval_win": 0.75}')
    assert scores(report("r")) == {("Cart", "ppo"): 0.75}
    assert scores(report("r", metric="episode_return")) == {("Cart", "ppo"): -3}


@pytest.mark.parametrize(
    ("dirs", "options", "message"),
    [
        ([], {}, "at least one folder"),
        (["r", "gone"], {}, "gone does not exist"),
        (["r/config.yaml"], {}, "is not a folder"),
        (["empty"], {}, "no readable run in empty"),
        (["r"], {"metric": "eval_retrun"}, "Did you mean 'eval_return'"),
        (["r"], {"by": ["compil"]}, "Did you mean 'compile'"),
        (["r"], {"ranges": {"cart": (0, 1)}}, "Did you mean 'Cart'"),
        (["r"], {"ranges": {"Cart": (1, 1)}}, "must rise"),
        (["r"], {"top": 0}, "from 1 to 30"),
        (["r"], {"frames": 0}, "must be positive"),
        (["r"], {"out": "r/config.yaml"}, "Could not write"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(dirs, options, message):
    store("r", 1)
    Path("empty").mkdir()
    with pytest.raises(UsageError, match=message):
        report(*dirs, **options)
    assert not list(Path().rglob("report*"))


def test_the_table_shows_what_only_some_recipes_were_given():
    store("r/bc", 3, recipe="bc", dataset={"id": "expert"})
    store("r/iql", 2, recipe="iql", dataset={"id": "random"})
    store("r/sac", 1, recipe="sac")
    assert list(report("r").table.differences) == ["dataset.id=expert", "dataset.id=random", ""]


def test_a_setting_with_many_differences_is_named_as_it_was_swept():
    for score, preset in enumerate(("null", "sb3")):
        keys = dict.fromkeys(("rollout_steps", "batch_size", "entropy_coeff", "gae_lambda"), score)
        for seed in range(2):
            store(f"r/preset={preset},seed={seed}", score, seed, **keys)
    assert list(report("r").table.setting) == ["ppo preset=sb3", "ppo preset=null"]


def test_the_runs_of_an_agents_skills_are_not_compared_with_it():
    store("runs/whole", 5, recipe="skills", agent={"skills": {"hold": {}}})
    store("runs/whole/skills/hold", 1)
    assert len(report("runs").runs) == 1
    assert len(report("runs/whole/skills").runs) == 1
