# Proximal policy optimisation, for any action space.
defaults:
  - shared/on_policy
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: ppo  # after preset, which reads it: Hydra resolves this list from the end

frames: 100_000
rollout_steps: 128
batch_size: 256
epochs: 10
gae_lambda: 0.95
normalize:
  advantages: true
optim:
  lr: {start: 1e-3, end: 0}
