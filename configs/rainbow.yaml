# DQN with all six of Rainbow's extensions.
defaults:
  - dqn
  - _self_
  - override buffer: prioritized

epsilon: 0.0
buffer:
  alpha: 0.5
  n_step: 3
model:
  noisy: true
actor:
  dueling: true
  atoms: 51
