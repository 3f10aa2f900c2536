warmup_frames: 100
policy_delay: 3
critic:
  hidden: [1024, 1024]
optim:
  lr: 1e-3
