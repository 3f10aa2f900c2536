# Offline TD3 with a cloning term, for bounded continuous actions.
defaults:
  - shared/offline_values
  - shared/own_critic
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: td3_bc

num_critics: 2
policy_delay: 2
loss:
  alpha: 20.0
  policy_noise: 0.2
  noise_clip: 0.5
