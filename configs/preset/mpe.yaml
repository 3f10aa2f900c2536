# @package _global_
# Multi-agent tasks with short episodes and slow steps, such as mpe2's.
defaults:
  - mpe@_here_: ${script}
