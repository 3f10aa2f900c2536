# Contextual bandits: neural ε-greedy or LinUCB, on a synthetic task or a table.
defaults:
  - shared/off_policy
  - _self_
  - env: bandit
  - model: mlp
  - buffer: uniform
  - preset: null
  - script: bandit

strategy: epsilon_greedy  # or linucb
frames: 20_000
env:
  num_envs: 8
eval:
  episodes: 1_000

linucb:
  alpha: 1.0
  ridge: 1.0

epsilon: {start: 0.3, end: 0, over: 0.3}
warmup_frames: 64
updates_per_frame: 0.125
batch_size: 128
model:
  hidden: [64, 64]
optim:
  lr: {start: 3e-3, end: 0}
