# The Online Decision Transformer's stochastic policy, from a dataset.
defaults:
  - shared/transformer
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: online_dt

target_entropy: auto
loss:
  alpha_init: 0.1
  fixed_alpha: false
