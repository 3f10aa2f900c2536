# Advantage actor-critic: PPO's script with one update on each short rollout.
defaults:
  - shared/on_policy
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: a2c

frames: 500_000
rollout_steps: 5
batch_size: null  # the whole rollout
epochs: 1
gae_lambda: 1.0
normalize:
  advantages: false
optim:
  name: rmsprop
  betas: [0.0, 0.99]
  lr: {start: 1e-3, end: 0}
