# @package _global_
defaults:
  - offline_values
  - _self_

online:
  after: null
  share: 0.5
  updates_per_frame: 1.0
  buffer_size: 1_000_000
