# Independent Q-learning for teams, with discrete actions.
defaults:
  - dqn
  - _self_
  - override env: vmas
  - override shared: team

env:
  continuous_actions: false
epsilon: {start: 1.0, end: 0.05, over: 0.3}
