env:
  num_envs: 1
rollout_steps: 5
gae_lambda: 1.0
actor:
  log_std_init: 0.0
  scale_actions: false
normalize:
  observations: false
  returns: false
  advantages: false
optim:
  lr: 7e-4
