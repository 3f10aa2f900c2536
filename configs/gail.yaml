# Generative adversarial imitation learning: PPO, rewarded for resembling a dataset.
defaults:
  - shared/on_policy
  - shared/dataset
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: gail

frames: 150_000
env:
  num_envs: 4
dataset:
  default_env: CartPole-v1
  quality: expert
  episodes: 10
discriminator:
  hidden: [64, 64]
  lr: {start: 1e-3, end: 0}
  noise: 0.7
  every: 2

gamma: 0.95
rollout_steps: 256
batch_size: 256
epochs: 10
gae_lambda: 0.95
normalize:
  advantages: true
optim:
  lr: {start: 1e-3, end: 0}
