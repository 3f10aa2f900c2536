frames: 300_000
gamma: 0.999
env:
  num_envs: 32
batch_size: 512
epochs: 8
gae_lambda: 0.97
entropy_coeff: 0.01
optim:
  lr: {start: 3e-3, end: 0}
