# @package _global_
defaults:
  - offline
  - _self_

tau: 0.02
normalize:
  rewards: true
