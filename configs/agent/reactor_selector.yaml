# @package _global_
# Three learned skills, each taught in its own scenario, under a learned selector.
defaults:
  - /shared/reactor
  - _self_

agent:
  perceptors:
    slope: {_target_: Change, sensor: Cref}
  scenarios:
    cold: {signal: cold}
    transition: {signal: transition, ramp_at: {between: [0, 10]}, noise: {between: [0, 0.05]}}
    hot: {signal: hot}
  skills:
    hold_cold:
      _target_: Learned
      teacher: ${agent.goal}
      scenarios: [cold]
      settings: {frames: 90_000}
    ramp:
      _target_: Learned
      teacher: ${agent.goal}
      scenarios: [transition]
      settings: {actor.log_std_init: -1}
    hold_hot:
      _target_: Learned
      teacher: ${agent.goal}
      scenarios: [hot]
      settings: {frames: 90_000}
    choice:
      _target_: Learned
      teacher: {_target_: Teacher, goal: "${agent.goal}", sensors: [Cref, slope]}
      settings: {frames: 180_000}
    strategy: {_target_: Selector, skills: [hold_cold, ramp, hold_hot], by: choice}
