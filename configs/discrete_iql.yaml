# Offline implicit Q-learning, for a discrete action.
defaults:
  - shared/then_online
  - shared/own_critic
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: discrete_iql

dataset:
  default_env: CartPole-v1
loss:
  expectile: 0.7
  temperature: 3.0
