# IMPALA: an actor-critic that learns, by V-trace, from actors whose weights lag behind.
defaults:
  - base
  - _self_
  - env: gym
  - model: mlp
  - preset: null
  - script: impala
  - override collector: actors

frames: 500_000
env:
  num_envs: 16
  state: ${critic.centralized}
collector:
  sync: false
rollout_steps: 32
entropy_coeff: 0.005
vtrace:
  lmbda: 0.95
  max_rho: 1.0
  max_c: 1.0
model:
  activation: tanh
  init: orthogonal
actor:
  log_std_init: -0.5
  scale_actions: true
critic:
  centralized: false
  id: null
  kwargs: null
  hidden: null
  share_params: null
loss:
  critic_coeff: 0.5
normalize:
  observations: true
  returns: true
  advantages: true
optim:
  lr: {start: 2e-3, end: 0}
  eps: 1e-5
  max_grad_norm: 0.5
