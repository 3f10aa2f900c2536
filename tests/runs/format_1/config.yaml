script: torchrl_ext.sota.sac
seed: 0
frames: 256
gamma: 0.99
device: cpu
compile: auto
threads: auto
imports: []
out: null
resume: null
progress: false
log_every: 32
env:
  suite: gym
  id: probes:Match
  kwargs:
    continuous: true
  num_envs: 1
  workers: 0
  max_steps: 30
  transforms: []
  clip_rewards: false
  end_on_life_loss: false
model:
  id: mlp
  kwargs: {}
  hidden:
  - 8
  activation: relu
  init: default
  dropout: 0.0
  norm: null
  noisy: false
  image: cnn
  encoders: {}
  share_params: true
  memory: null
  memory_size: 64
  sequence_length: 16
collector:
  name: fast
  workers: 2
logger:
  name: local
  project: torchrl-ext
  kwargs: {}
optim:
  name: adam
  lr: 0.001
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
  weight_decay: 0.0
  max_grad_norm: null
normalize:
  observations: false
eval:
  every: 0
  episodes: 2
  max_steps: 20
  metric: eval_return
checkpoint:
  every: 0
  keep: 2
rollout_steps: 1
warmup_frames: 40
updates_per_frame: 1.0
batch_size: 8
buffer:
  size: 50
  storage: auto
  n_step: 1
  prioritized: false
  alpha: 0.6
  beta:
    start: 0.4
    end: 1.0
  sequences: false
  burn_in: 4
num_critics: 2
policy_delay: 1
critic:
  hidden: null
  dropout: null
  norm: null
target_entropy: auto
loss:
  alpha_init: 1.0
  fixed_alpha: false
tau: 0.005
recipe: sac
