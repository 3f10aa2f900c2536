# @package _global_
# Atari games, with env=atari or env=envpool.
defaults:
  - atari@_here_: ${script}
