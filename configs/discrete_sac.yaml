# Soft actor-critic for a discrete action.
defaults:
  - shared/soft
  - _self_
  - env: gym
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: discrete_sac

env:
  id: CartPole-v1
frames: 50_000
batch_size: 128
updates_per_frame: 0.5
rollout_steps: 2
tau: 0.05
entropy_share: 0.5  # the target, as a share of the entropy of uniform legal actions
model:
  hidden: [128, 128]
loss:
  alpha_init: 0.2
optim:
  lr: {start: 2e-3, end: 0}
