# Offline implicit Q-learning, for a discrete action.
defaults:
  - shared/then_online
  - shared/own_critic
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: discrete_iql

tau: 0.2
frames: 4_000
batch_size: 128
dataset:
  default_env: CartPole-v1
loss:
  expectile: 0.9
  temperature: 5.0
