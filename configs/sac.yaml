# Soft actor-critic, for bounded continuous actions.
defaults:
  - shared/soft
  - _self_
  - env: gym
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: sac

tau: 0.005
target_entropy: auto
