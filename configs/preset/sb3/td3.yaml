warmup_frames: 100
exploration_noise: 0.0
model:
  hidden: [400, 300]
optim:
  lr: 1e-3
