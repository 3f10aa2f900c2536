# @package _global_
# What the off-policy recipes for teams change. A frame is one step of all of a copy's agents.
frames: 100_000
gamma: 0.95
env:
  num_envs: 20
rollout_steps: 5
warmup_frames: 2_000
updates_per_frame: 0.1
batch_size: 128
tau: 0.01
buffer:
  size: 200_000
model:
  hidden: [128, 128]
normalize:
  observations: true
optim:
  lr: {start: 1e-3, end: 0}
  max_grad_norm: 10.0
eval:
  episodes: 100
