# @package _global_
# What r2d2 changes, and a preset may change again.
defaults:
  - apex
  - _self_

batch_size: 256
updates_per_frame: 0.03125
buffer:
  alpha: 0.9
  beta: 0.6
model:
  hidden: [64]
  sequence_length: 8
loss:
  n_step: 5
  max_share: 0.9
  rescale: true
optim:
  lr: {start: 2e-3, end: 0}
