# Gymnasium's MuJoCo tasks, at a million frames.
defaults:
  - mujoco/${script}@_global_
