# @package _global_
# Gymnasium's MuJoCo tasks, at a million frames.
defaults:
  - mujoco@_here_: ${script}
