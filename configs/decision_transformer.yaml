# The Decision Transformer, from a dataset, for any action space.
defaults:
  - shared/transformer
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: decision_transformer
