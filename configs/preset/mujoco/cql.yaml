defaults:
  - bc@_here_
  - _self_

tau: 0.005
gamma: 0.99
normalize:
  rewards: false
batch_size: 256
loss:
  min_q_weight: 5.0
  num_random: 10
