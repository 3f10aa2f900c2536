# @package _global_
# The keys that mean the same in every run, with or without an env.
defaults:
  - _self_
  - /logger: local
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

script: null
seed: 0
frames: 100_000
device: auto
compile: auto
threads: auto
imports: []
out: null
resume: null
progress: true
log_every: auto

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

eval:
  every: auto
  episodes: 10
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
