# Independent Q-learning for teams, with discrete actions.
defaults:
  - dqn
  - shared/team
  - _self_
  - override env: vmas

env:
  continuous_actions: false
tau: 0.01
epsilon: {start: 1.0, end: 0.05, over: 0.3}
