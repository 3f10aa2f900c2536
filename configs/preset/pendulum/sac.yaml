frames: 8_000
gamma: 0.98
env:
  num_envs: 4
warmup_frames: 400
updates_per_frame: 0.5
batch_size: 128
tau: 0.02
buffer:
  n_step: 3
model:
  hidden: [64, 64]
loss:
  alpha_init: 0.5
optim:
  lr: {start: 5e-3, end: 0}
