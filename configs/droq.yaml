# SAC with dropout critics and many updates per frame.
defaults:
  - sac
  - _self_

updates_per_frame: 20.0
policy_delay: 20
critic:
  dropout: 0.01
  norm: layer
