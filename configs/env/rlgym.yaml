suite: rlgym
id: move_to_ball
num_envs: 16
