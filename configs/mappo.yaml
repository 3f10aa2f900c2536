# Multi-agent PPO: the critic sees the global state, or else the whole group.
defaults:
  - ippo
  - _self_

critic:
  centralized: true
