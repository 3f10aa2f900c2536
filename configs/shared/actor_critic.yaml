# @package _global_
defaults:
  - off_policy
  - _self_

env:
  id: Pendulum-v1
  state: ${critic.centralized}
num_critics: 2
policy_delay: 1
critic:
  centralized: false
  id: null
  kwargs: null
  hidden: null
  share_params: null
  dropout: null
  norm: null
