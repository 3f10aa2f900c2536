# Multi-agent DDPG: the critic sees the global state, or else the whole group, and all its actions.
defaults:
  - iddpg
  - _self_

critic:
  centralized: true
