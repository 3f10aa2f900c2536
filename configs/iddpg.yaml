# Independent DDPG for teams, with bounded continuous actions.
defaults:
  - ddpg
  - _self_
  - override env: vmas
  - override shared: team

env:
  continuous_actions: true
exploration_noise: {start: 0.8, end: 0.1, over: 0.5}
