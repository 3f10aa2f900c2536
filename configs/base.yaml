# The keys that mean the same in every recipe. docs/configuration.md explains them.
defaults:
  - _self_
  - collector: fast
  - logger: local
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

script: null
seed: 0
frames: 100_000
gamma: 0.99
device: auto
compile: auto
threads: auto
imports: []
out: null
resume: null
start_from: null
progress: true
log_every: auto

env:
  suite: gym
  id: CartPole-v1
  kwargs: {}
  num_envs: 1
  workers: 0
  max_steps: null
  transforms: []
  clip_rewards: false
  end_on_life_loss: false
  groups: {}
  state: false
  continuous_actions: null
  scenario: {}
  curriculum:
    lessons: []
    success: reported
    threshold: 0.8
    episodes: 50

groups: {}
self_play:
  pool: 0
  snapshot_every: auto
  swap_every: 2_000
  latest_share: 0.5

model:
  id: mlp
  kwargs: {}
  hidden: [64, 64]
  activation: relu
  init: default
  dropout: 0.0
  norm: null
  noisy: false
  image: cnn
  encoders: {}
  share_params: true
  agent_ids: false
  position: null
  memory: null
  memory_size: 64
  sequence_length: 16

collector:
  name: fast
  workers: 2
  sync: true
  timeout: 300

ray:
  address: null
  runtime_env: {}
  actor_options: {}

logger:
  name: local
  project: torchrl-ext
  video: true
  kwargs: {}

optim:
  name: adam
  lr: 3e-4
  betas: [0.9, 0.999]
  eps: 1e-8
  weight_decay: 0.0
  max_grad_norm: null

normalize:
  observations: false

eval:
  every: auto
  episodes: 10
  max_steps: null
  metric: eval_return

checkpoint:
  every: auto
  keep: 2

# A run writes its own folder, so Hydra writes none.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    subdir: .
