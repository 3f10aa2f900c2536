# SAC with an ensemble of critics and many updates per frame.
defaults:
  - shared/soft
  - _self_
  - env: gym
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: redq

frames: 6_000
tau: 0.005
target_entropy: auto
num_critics: 10
critics_per_target: 2
updates_per_frame: 20.0
policy_delay: 20
