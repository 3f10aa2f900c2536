# SAC with batch-normalised critics and no target networks.
defaults:
  - shared/soft
  - _self_
  - env: gym
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: crossq

frames: 6_000
warmup_frames: 100
policy_delay: 3
target_entropy: auto
model:
  norm: batch
critic:
  hidden: [1024, 1024]
optim:
  betas: [0.5, 0.999]
