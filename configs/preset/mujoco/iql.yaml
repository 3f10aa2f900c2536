defaults:
  - bc@_here_
  - _self_

tau: 0.005
gamma: 0.99
normalize:
  rewards: false
loss:
  expectile: 0.7
  temperature: 3.0
