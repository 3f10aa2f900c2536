# @package _global_
# RLGym, with the network that rlgym-ppo trains by default, so that its policies import.
defaults:
  - rlgym@_here_: ${script}
