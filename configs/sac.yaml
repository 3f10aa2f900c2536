# Soft actor-critic, for bounded continuous actions.
defaults:
  - base
  - _self_
  - env: gym
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: sac  # after preset, which reads it: Hydra resolves this list from the end

frames: 20_000

env:
  id: Pendulum-v1
rollout_steps: 1
warmup_frames: 1_000
updates_per_frame: 1.0
batch_size: 256
buffer:
  size: 1_000_000

model:
  hidden: [256, 256]
num_critics: 2
policy_delay: 1
tau: 0.005
target_entropy: auto

loss:
  alpha_init: 1.0
  fixed_alpha: false
optim:
  lr: 1e-3
