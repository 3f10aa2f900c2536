# Independent PPO: each agent's critic sees that agent's observation.
defaults:
  - ppo
  - _self_
  - override env: vmas
  - override preset: teams
