# @package _global_
# Four robots share one policy. Each must reach its own spot, and a coach shares out their pay.
frames: 60_000
env:
  suite: vmas
  id: navigation
  num_envs: 100
eval:
  episodes: 100

agent:
  sensors:
    velocity: [2, 3]
    offset: [4, 5]
    lidar: [6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17]
  goal: {_target_: Approach, sensor: offset, tolerance: 0.1}
  skills:
    robots:
      _target_: Population
      teacher: ${agent.goal}
      coach: {_target_: Coach, team_share: 0.3}
      settings: {rollout_steps: 20, batch_size: 250, epochs: 4}
