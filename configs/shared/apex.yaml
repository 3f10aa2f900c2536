# @package _global_
# What apex changes, and a preset may change again.
frames: 100_000
env:
  num_envs: 8
rollout_steps: 32
updates_per_frame: 0.0625
target_every: 512
epsilon: 0.4
buffer:
  beta: 0.4
loss:
  loss_function: l2
normalize:
  observations: true
