# @package _global_
# One learned skill.
defaults:
  - /shared/reactor
  - _self_

agent:
  scenarios:
    practice: {noise: {between: [0, 0.05]}}
  skills:
    control:
      _target_: Learned
      teacher: ${agent.goal}
      scenarios: [practice]
      settings: {actor.log_std_init: -1}
