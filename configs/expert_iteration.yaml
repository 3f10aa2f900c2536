# Expert iteration: a language model imitates its own best replies.
defaults:
  - shared/llm
  - _self_
  - task: arithmetic
  - script: expert_iteration

reward_above: 0.0
kl_coeff: 0.0
