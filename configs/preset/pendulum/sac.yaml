frames: 10_000
gamma: 0.97
env:
  num_envs: 4
warmup_frames: 400
updates_per_frame: 0.25
batch_size: 128
tau: 0.05
buffer:
  n_step: 3
model:
  hidden: [64, 64]
loss:
  alpha_init: 0.2
optim:
  lr: {start: 5e-3, end: 0}
