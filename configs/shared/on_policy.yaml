# @package _global_
defaults:
  - /base
  - _self_

env:
  num_envs: 8
  state: ${critic.centralized}
chunks: 1
rollouts_kept: 1
target_kl: null
clip_epsilon: 0.2
entropy_coeff: 0.0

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
critic_lr: null

loss:
  critic_coeff: 0.5
  clip_value: null
normalize:
  observations: true
  returns: true
optim:
  eps: 1e-5
  max_grad_norm: 0.5
