frames: 200_000
env:
  suite: pettingzoo
  id: classic/hanabi-v5
  kwargs: {colors: 2, hand_size: 2, max_information_tokens: 3, max_life_tokens: 1}
  num_envs: 32
epsilon: 0.25
warmup_frames: 5_000
batch_size: 512
updates_per_frame: 0.015625
target_every: 4_096
buffer:
  burn_in: 2
  alpha: 0.6
model:
  hidden: [128]
loss:
  n_step: 3
normalize:
  observations: false
optim:
  lr: {start: 1e-3, end: 0}
eval:
  episodes: 200
