frames: 120_000
rollout_steps: 16
target_every: 600
epsilon: {start: 1.0, end: 0.07, over: 0.2}
buffer:
  size: 10_000
  n_step: 5  # carries the rare goal back faster
normalize:
  observations: true
loss:
  double_dqn: false
optim:
  lr: {start: 2e-3, end: 0}
