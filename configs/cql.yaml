# Offline conservative Q-learning, for bounded continuous actions.
defaults:
  - shared/then_online
  - shared/own_critic
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: cql

batch_size: 128
policy_delay: 1
target_entropy: auto
loss:
  min_q_weight: 0.02
  temperature: 1.0
  num_random: 4
  with_lagrange: false
  lagrange_thresh: 5.0
  max_q_backup: false
  deterministic_backup: true
  alpha_init: 0.02
  fixed_alpha: false
