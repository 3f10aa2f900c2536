# DreamerV3: acts on what a learned world model imagines, from states or pixels.
defaults:
  - shared/off_policy
  - _self_
  - env: gym
  - model: mlp
  - buffer: sequence
  - preset: null
  - script: dreamer

frames: 10_000
env:
  id: Pendulum-v1
  num_envs: 4
updates_per_frame: 0.25
batch_size: 256
buffer:
  burn_in: 0
  keep_memory: false  # Each sequence starts from an empty belief.
model:
  hidden: [64, 64]
  activation: silu
  norm: layer
  memory: gru
  memory_size: 64
  blocks: 0
  variables: 8
  classes: 8
  bins: 63
  channels: 4
loss:
  lambda_reco: 10.0  # A few small values would hardly outweigh the KL.
  lambda_dynamic: 1.0
  lambda_representation: 0.1
  free_bits: 1.0
imagination:
  starts: 96
  horizon: 12
  lmbda: 0.95
  entropy_bonus: 3e-4
  gradient: auto
tau: 0.02
actor_lr: {start: 1e-3, end: 0}
critic_lr: 2e-3
optim:
  lr: {start: 3e-3, end: 3e-4}
  max_grad_norm: 100.0
