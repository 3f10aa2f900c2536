frames: 1_000_000
env:
  num_envs: 8
rollout_steps: 256
batch_size: 64
epochs: 10
actor:
  log_std_init: -0.5
optim:
  lr: {start: 3e-4, end: 0}
