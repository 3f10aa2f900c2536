# @package _global_
# The sizes of DreamerV3's 12M model and of its batches, for control from pixels on a GPU.
defaults:
  - dreamer_12m@_here_: ${script}
