# R2D2: Ape-X with memory, learned from stored sequences.
defaults:
  - apex
  - _self_
  - override model: gru
  - override script: r2d2

vdn: false
batch_size: 256
updates_per_frame: 0.03125
buffer:
  n_step: 1  # Sequences have loss.n_step.
  alpha: 0.9
  beta: 0.6
  sequences: true
model:
  hidden: [64]
  sequence_length: 8
loss:
  n_step: 5
  max_share: 0.9
  rescale: true
optim:
  lr: {start: 2e-3, end: 0}
