frames: 1_000_000
warmup_frames: 10_000
optim:
  lr: 3e-4
