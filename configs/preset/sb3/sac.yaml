gamma: 0.99
env:
  num_envs: 1
rollout_steps: 1
warmup_frames: 100
updates_per_frame: 1.0
batch_size: 256
buffer:
  size: 1_000_000
model:
  hidden: [256, 256]
  activation: relu
tau: 0.005
normalize:
  observations: false
optim:
  lr: 3e-4
