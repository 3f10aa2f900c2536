# @package _global_
defaults:
  - offline
  - _self_

frames: 3_000
model:
  hidden: [64]
  sequence_length: 4
actor:
  width: 32
  layers: 2
  heads: 2
eval:
  target_return: null
optim:
  weight_decay: 1e-4
  max_grad_norm: 1.0
