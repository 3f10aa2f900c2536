# Proximal policy optimisation, for any action space.
defaults:
  - base
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: ppo  # after preset, which reads it: Hydra resolves this list from the end

frames: 100_000

env:
  num_envs: 8
rollout_steps: 128
batch_size: 256
epochs: 10
gae_lambda: 0.95
target_kl: null
clip_epsilon: 0.2
entropy_coeff: 0.0

model:
  activation: tanh
  init: orthogonal
actor:
  log_std_init: -0.5
  scale_actions: true
critic:
  centralized: false

loss:
  critic_coeff: 0.5
  clip_value: null
  normalize_advantage: true
normalize:
  observations: true
  returns: true
optim:
  lr: {start: 1e-3, end: 0}
  eps: 1e-5
  max_grad_norm: 0.5
