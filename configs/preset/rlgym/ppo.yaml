frames: 2_000_000
gamma: 0.97
env:
  num_envs: 32
rollout_steps: 64
batch_size: 256
epochs: 3
gae_lambda: 0.9
entropy_coeff: 0.005
model:
  hidden: [256, 256, 256]
  activation: relu
normalize:
  observations: false
optim:
  lr: {start: 7e-4, end: 0}
