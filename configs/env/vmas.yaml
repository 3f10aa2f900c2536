suite: vmas
id: balance
num_envs: 100
