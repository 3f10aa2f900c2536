# Deep Q-learning, for a discrete action.
defaults:
  - shared/off_policy
  - _self_
  - env: gym
  - shared: null  # what a recipe for teams changes
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: dqn

frames: 50_000
rollout_steps: 4
updates_per_frame: 0.5
batch_size: 128
target_every: 256
tau: null
epsilon: {start: 1.0, end: 0.04, over: 0.16}
buffer:
  size: 100_000
model:
  hidden: [128, 128]
actor:
  dueling: false
  epsilon_spread: 0.0
  atoms: 1
  v_min: -100.0
  v_max: 100.0
loss:
  double_dqn: true
  loss_function: smooth_l1
optim:
  lr: {start: 1e-3, end: 0}
  max_grad_norm: 10.0
