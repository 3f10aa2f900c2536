frames: 300_000
warmup_frames: 5_000
optim:
  lr: 3e-4
