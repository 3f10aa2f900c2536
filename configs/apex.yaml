# Ape-X: DQN fed by actors, which explore at different rates and set the first priorities.
defaults:
  - dqn
  - _self_
  - override collector: actors
  - override buffer: prioritized

frames: 100_000
env:
  num_envs: 8
collector:
  sync: false
rollout_steps: 32
updates_per_frame: 0.0625
target_every: 512
epsilon: 0.4
buffer:
  n_step: 3
  beta: 0.4
  actor_priorities: true
actor:
  dueling: true
  epsilon_spread: 7.0
loss:
  loss_function: l2
normalize:
  observations: true
