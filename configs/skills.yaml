# An agent of learned skills, selectors and programmed controllers.
defaults:
  - base
  - _self_
  - env: gym
  - agent: reactor_planner

script: torchrl_ext.sota.skills
env:
  num_envs: 8
jobs: auto
on_ray: false
agent: {}
