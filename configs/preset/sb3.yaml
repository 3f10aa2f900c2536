# Stable-Baselines3's default settings.
defaults:
  - sb3/${script}@_global_
