# Independent DDPG for teams, with bounded continuous actions.
defaults:
  - ddpg
  - shared/team
  - _self_
  - override env: vmas

env:
  continuous_actions: true
tau: 0.01
exploration_noise: {start: 0.8, end: 0.1, over: 0.5}
