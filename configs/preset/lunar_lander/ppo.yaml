frames: 500_000
gamma: 0.995
env:
  num_envs: 32
rollout_steps: 256
batch_size: 512
epochs: 8
gae_lambda: 0.98
entropy_coeff: 0.002
optim:
  lr: {start: 2e-3, end: 0}
