frames: 500_000
gamma: 0.997
warmup_frames: 5_000
updates_per_frame: 0.5
batch_size: 1024
model:
  sequence_length: 64
  hidden: [256, 256, 256]
  memory_size: 2048
  blocks: 8
  variables: 32
  classes: 16
  bins: 255
  channels: 16
loss:
  lambda_reco: 1.0
imagination:
  starts: null
  horizon: 15
actor_lr: 3e-5
critic_lr: 3e-5
optim:
  lr: 1e-4
  max_grad_norm: 1000.0
