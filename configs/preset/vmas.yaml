# @package _global_
# VMAS scenarios, tuned to reach a score in little time.
defaults:
  - vmas@_here_: ${script}
