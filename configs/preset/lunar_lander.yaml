# @package _global_
# Small tasks with shaped rewards, and a prize hundreds of steps away.
defaults:
  - lunar_lander@_here_: ${script}
