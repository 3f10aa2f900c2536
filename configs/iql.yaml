# Offline implicit Q-learning, for bounded continuous actions.
defaults:
  - shared/then_online
  - shared/own_critic
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: iql

loss:
  expectile: 0.7
  temperature: 15.0
