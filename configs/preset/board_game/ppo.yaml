frames: 400_000
gamma: 1.0
env:
  num_envs: 64
self_play:
  pool: 20
rollout_steps: 32
batch_size: 256
epochs: 4
gae_lambda: 0.8
# Much exploration, so that the answers to bad moves are learned too.
entropy_coeff: {start: 0.3, end: 0.1}
model:
  hidden: [128, 128]
  activation: relu
normalize:
  observations: false
  returns: false
eval:
  episodes: 2_000
  metric: eval_win_rate
optim:
  lr: {start: 2e-3, end: 0}
