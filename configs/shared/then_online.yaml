# @package _global_
defaults:
  - offline
  - _self_

tau: 0.02
online:
  after: null
  share: 0.5
  updates_per_frame: 1.0
  buffer_size: 1_000_000
