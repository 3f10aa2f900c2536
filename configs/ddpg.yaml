# Deep deterministic policy gradient, for bounded continuous actions.
defaults:
  - td3
  - _self_

num_critics: 1
policy_delay: 1
loss:
  policy_noise: 0.0
