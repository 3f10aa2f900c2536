# @package _global_
# An example of a curriculum, on a task that pays only at a far goal.
defaults:
  - car_lessons@_here_: ${script}
