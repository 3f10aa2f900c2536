# Offline conservative Q-learning, for a discrete action.
defaults:
  - shared/then_online
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: discrete_cql

tau: 0.1
frames: 4_000
batch_size: 128
dataset:
  default_env: CartPole-v1
epsilon: 0.05  # once it is online
actor:
  dueling: false
loss:
  min_q_weight: 20.0
  double_dqn: true
  loss_function: l2
