# @package _global_
# What the agents for the reactor have in common. docs/reactor.md compares them.
frames: 360_000
env:
  id: reactor
  num_envs: 100
eval:
  episodes: 100

agent:
  sensors: {T: 0, Tc: 1, Ca: 2, Cref: 3, Tref: 4}
  perceptors:
    error: {_target_: Difference, sensor: Ca, minus: Cref}
    T_error: {_target_: Difference, sensor: T, minus: Tref}
  goal:
    _target_: And
    goals:
      - {_target_: Maintain, sensor: Ca, target: Cref, tolerance: 0.5, scale: 2}
      - {_target_: Avoid, sensor: T, above: 400}
  settings:
    gamma: 0.9
    gae_lambda: 0.8
    rollout_steps: 90
    batch_size: 500
    epochs: 5
    optim:
      lr: {start: 3e-3, end: 0}
