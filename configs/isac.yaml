# Independent SAC for teams, with continuous or discrete actions.
defaults:
  - shared/soft
  - env: vmas
  - shared/team
  - _self_
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: masac

target_entropy: auto
entropy_share: 0.3
loss:
  alpha_init: 0.1
