rollout_steps: 4
updates_per_frame: 0.25
warmup_frames: 100
batch_size: 32
target_every: 10_000
epsilon: {start: 1.0, end: 0.05, over: 0.1}
buffer:
  size: 1_000_000
  n_step: 1
model:
  hidden: [64, 64]
loss:
  double_dqn: false
optim:
  lr: 1e-4
