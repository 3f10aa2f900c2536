# Soft actor-critic, with actors that collect while it learns.
defaults:
  - sac
  - _self_
  - override collector: actors

env:
  num_envs: 2
collector:
  sync: false
rollout_steps: 16
