frames: 200_000
gamma: 0.95
env:
  num_envs: 32
rollout_steps: 32
batch_size: 256
epochs: 6
gae_lambda: 0.8
entropy_coeff: 0.01
eval:
  episodes: 100
optim:
  lr: {start: 2e-3, end: 0}
