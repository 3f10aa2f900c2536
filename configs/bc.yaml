# Behaviour cloning from a dataset, for any action space.
defaults:
  - shared/offline
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: bc
