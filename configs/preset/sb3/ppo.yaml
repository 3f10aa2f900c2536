gamma: 0.99
env:
  num_envs: 1
rollout_steps: 2048
batch_size: 64
epochs: 10
gae_lambda: 0.95
clip_epsilon: 0.2
entropy_coeff: 0.0
model:
  hidden: [64, 64]
  activation: tanh
  init: orthogonal
actor:
  log_std_init: 0.0
  scale_actions: false
loss:
  critic_coeff: 0.5
normalize:
  observations: false
  returns: false
  advantages: true
optim:
  lr: 3e-4
  eps: 1e-5
  max_grad_norm: 0.5
