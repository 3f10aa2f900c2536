# @package _global_
defaults:
  - actor_critic
  - _self_

loss:
  alpha_init: 1.0
  fixed_alpha: false
