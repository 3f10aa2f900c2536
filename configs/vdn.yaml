# Q-learning of a team's value, as the sum of its agents' values.
defaults:
  - qmix
  - _self_

env:
  state: false
mixer:
  kind: vdn
