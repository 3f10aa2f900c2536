# With shared/run.yaml, the keys of every recipe that has an env. docs/configuration.md explains them.
defaults:
  - shared/run
  - _self_
  - collector: fast

gamma: 0.99
start_from: null

env:
  suite: gym
  id: CartPole-v1
  kwargs: {}
  num_envs: 1
  workers: 0
  timeout: 1800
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

normalize:
  observations: false

eval:
  max_steps: null
