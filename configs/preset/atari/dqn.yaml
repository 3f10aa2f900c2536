frames: 10_000_000
env:
  num_envs: 1
  clip_rewards: true
  end_on_life_loss: true
model:
  id: cnn
rollout_steps: 4
updates_per_frame: 0.25
warmup_frames: 20_000
batch_size: 32
target_every: 1_000
epsilon: {start: 1.0, end: 0.01, over: 0.1}
buffer:
  size: 1_000_000
actor:
  v_min: -10.0
  v_max: 10.0
optim:
  lr: 1e-4
