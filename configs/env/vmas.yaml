suite: vmas
id: balance
num_envs: 100
max_steps: 100
