# @package _global_
# One learned skill.
defaults:
  - /shared/reactor
  - _self_

agent:
  skills:
    control: {_target_: Learned, teacher: "${agent.goal}"}
