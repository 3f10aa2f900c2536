# Multi-agent SAC: the critics see the global state, or else the whole group.
defaults:
  - isac
  - _self_

critic:
  centralized: true
