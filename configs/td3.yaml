# Twin delayed DDPG, for bounded continuous actions.
defaults:
  - shared/actor_critic
  - _self_
  - env: gym
  - shared: null  # what a recipe for teams changes
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: td3

tau: 0.005
policy_delay: 2
exploration_noise: 0.1
loss:
  policy_noise: 0.2
  noise_clip: 0.5
