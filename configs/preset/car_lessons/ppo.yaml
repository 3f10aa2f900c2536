# The car never reaches the flag by chance, so it starts beside it and then ever lower.
frames: 100_000
env:
  id: MountainCarContinuous-v0
  max_steps: 200
  num_envs: 16
  curriculum:
    success: terminated
    episodes: 16
    lessons:
      - {low: 0.3, high: 0.5}
      - {low: 0.0, high: 0.4}
      - {low: -0.3, high: 0.1}
rollout_steps: 32
batch_size: 256
epochs: 5
optim:
  lr: {start: 2e-3, end: 0}
