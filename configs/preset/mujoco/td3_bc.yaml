defaults:
  - bc@_here_
  - _self_

tau: 0.005
gamma: 0.99
normalize:
  rewards: false
loss:
  alpha: 2.5
