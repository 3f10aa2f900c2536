# @package _global_
# A learned planner sets the temperature, as an offset from its reference, and a PID follows it.
defaults:
  - /shared/reactor
  - _self_

agent:
  skills:
    planner:
      _target_: Learned
      teacher: {_target_: Teacher, goal: "${agent.goal}", action: [-20, 20]}
    pid: {_target_: PID, sensor: T_error, target: planner, kp: 1.5, bias: 300, relative_to: Tc}
    plan_and_hold: {_target_: SkillGroup, skills: [planner, pid]}
