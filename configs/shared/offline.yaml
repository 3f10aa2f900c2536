# @package _global_
defaults:
  - /base
  - dataset
  - _self_

frames: 5_000
batch_size: 256
normalize:
  observations: true
optim:
  lr: {start: 3e-3, end: 0}
