# @package _global_
# The keys of every recipe that learns from a dataset. docs/offline.md explains them.
dataset:
  id: null
  # for an HDF5 or .npz file that leaves them open
  time_limit: null
  ends: null
  actions: null
  memory_map: null
  # for the one that is recorded if there is no id
  default_env: Pendulum-v1
  quality: mixed
  episodes: 20
  teacher_frames: null
env:
  id: auto
eval:
  reference_returns: auto
