# GRPO: a language model learns from how its replies to one prompt compare.
defaults:
  - shared/llm
  - _self_
  - task: arithmetic
  - script: grpo

clip_epsilon: 0.2
clip_epsilon_high: null  # the upper side's own, as in DAPO
kl_coeff: 0.01
normalize:
  advantages: true
