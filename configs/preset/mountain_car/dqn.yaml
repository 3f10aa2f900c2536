frames: 120_000
gamma: 0.98
rollout_steps: 16
target_every: 600
epsilon: {start: 1.0, end: 0.07, over: 0.2}
buffer:
  size: 10_000
loss:
  double_dqn: false
optim:
  lr: {start: 4e-3, end: 0}
