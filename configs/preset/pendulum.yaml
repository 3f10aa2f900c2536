# @package _global_
# Small control tasks with a dense reward and a short horizon.
defaults:
  - pendulum@_here_: ${script}
