frames: 200_000
env:
  suite: pettingzoo
  id: classic/hanabi-v5
  kwargs: {colors: 2, hand_size: 2, max_information_tokens: 3, max_life_tokens: 1}
warmup_frames: 5_000
target_every: 1_024
buffer:
  burn_in: 2
normalize:
  observations: false
eval:
  episodes: 200
