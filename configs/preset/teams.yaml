# @package _global_
# Multi-agent tasks of any suite, with few enough copies for a slow env.
defaults:
  - teams@_here_: ${script}
