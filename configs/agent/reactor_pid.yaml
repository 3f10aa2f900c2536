# @package _global_
# A PID alone, with the gains that benchmarks/reactor_pid.py finds.
defaults:
  - /shared/reactor
  - _self_

agent:
  skills:
    pid:
      _target_: PID
      sensor: T
      target: Tref
      kp: 1.535
      ki: -0.034
      kd: 2.629
      bias: 302.744
      relative_to: Tc
