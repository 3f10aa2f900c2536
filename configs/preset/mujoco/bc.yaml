frames: 1_000_000
model:
  hidden: [256, 256]
optim:
  lr: 3e-4
