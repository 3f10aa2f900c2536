# @package _global_
defaults:
  - /shared/run
  - _self_

frames: 1_024  # rollouts
prompts_per_round: 4
group_size: 8
epochs: 1
chunks: 1
tracing: false
log_every: 128

task:
  id: null
  kwargs: {}
  timeout: 1800
model:
  id: HuggingFaceTB/SmolLM2-135M-Instruct
  precision: auto
  lora:
    rank: 0  # 0 trains the whole model
    alpha: 32
    targets: all-linear
generation:
  max_new_tokens: 12
  temperature: 1.0
  batch_size: 256
hub:
  address: null
  max_staleness: 3  # as far as an Atropos env works ahead
  max_tokens: 2_048

optim:
  lr: {start: 2e-5, end: 0}
  max_grad_norm: 1.0
logger:
  video: false
eval:
  episodes: 200
checkpoint:
  every: 1_024  # With Adam's state, each is three times the size of what is trained.
