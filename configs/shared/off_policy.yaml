# @package _global_
defaults:
  - /base
  - _self_

frames: 20_000
rollout_steps: 1
warmup_frames: 1_000
updates_per_frame: 1.0
batch_size: 256
buffer:
  size: 1_000_000
  storage: auto
  n_step: 1
  prioritized: false
  alpha: 0.6
  beta: {start: 0.4, end: 1.0}
  sequences: false
  burn_in: 4
  prefetch: 0
  actor_priorities: false
model:
  hidden: [256, 256]
optim:
  lr: 1e-3
