frames: 600_000
gamma: 0.95
env:
  num_envs: 400
rollout_steps: 25
batch_size: 500
epochs: 4
gae_lambda: 0.9
eval:
  episodes: 100
optim:
  lr: {start: 2e-3, end: 0}
