# SAC with truncated quantile critics.
defaults:
  - shared/soft
  - _self_
  - env: gym
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: tqc

tau: 0.005
target_entropy: auto
quantiles: 25
dropped_quantiles: 2
