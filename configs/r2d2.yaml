# R2D2: Ape-X with memory, learned from stored sequences.
defaults:
  - apex
  - _self_
  - override shared: r2d2
  - override model: gru
  - override script: r2d2

vdn: false
buffer:
  n_step: 1  # Sequences have loss.n_step.
  sequences: true
