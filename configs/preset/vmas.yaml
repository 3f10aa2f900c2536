# VMAS scenarios, tuned to reach a score in little time.
defaults:
  - vmas/${script}@_global_
