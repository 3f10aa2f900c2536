suite: pettingzoo
id: mpe2.simple_spread_v4
num_envs: 16
