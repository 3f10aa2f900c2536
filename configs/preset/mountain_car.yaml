# @package _global_
# Small tasks that pay the same at every step until a far goal.
defaults:
  - mountain_car@_here_: ${script}
