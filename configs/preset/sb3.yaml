# @package _global_
# Stable-Baselines3's default settings.
defaults:
  - sb3@_here_: ${script}
