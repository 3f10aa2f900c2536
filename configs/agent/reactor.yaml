# @package _global_
# Three learned skills, each taught in its own scenario, under a learned selector.
defaults:
  - /shared/reactor
  - _self_

agent:
  scenarios:
    cold: {signal: cold}
    transition: {signal: transition, ramp_at: {between: [0, 10]}}
    hot: {signal: hot}
  skills:
    hold_cold: {_target_: Learned, teacher: "${agent.goal}", scenarios: [cold]}
    ramp: {_target_: Learned, teacher: "${agent.goal}", scenarios: [transition]}
    hold_hot: {_target_: Learned, teacher: "${agent.goal}", scenarios: [hot]}
    choice:
      _target_: Learned
      teacher: {_target_: Teacher, goal: "${agent.goal}", sensors: [Cref]}
    strategy: {_target_: Selector, skills: [hold_cold, ramp, hold_hot], by: choice}
