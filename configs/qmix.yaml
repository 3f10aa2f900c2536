# Q-learning of a team's value, mixed from its agents' values by the global state.
defaults:
  - iql_marl
  - _self_
  - override script: qmix

env:
  state: true
mixer:
  kind: qmix
  width: 32
