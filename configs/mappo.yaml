# Multi-agent PPO: the critic sees the observations of the whole group.
defaults:
  - ippo
  - _self_

critic:
  centralized: true
