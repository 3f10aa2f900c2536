# Ape-X: DQN fed by actors, which explore at different rates and set the first priorities.
defaults:
  - dqn
  - _self_
  - override shared: apex
  - override collector: actors
  - override buffer: prioritized

collector:
  sync: false
buffer:
  n_step: 3
  actor_priorities: true
actor:
  dueling: true
  epsilon_spread: 7.0
