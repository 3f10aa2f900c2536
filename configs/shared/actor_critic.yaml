# @package _global_
defaults:
  - off_policy
  - _self_

env:
  id: Pendulum-v1
num_critics: 2
policy_delay: 1
critic:
  hidden: null
  dropout: null
  norm: null
