frames: 10_000_000
env:
  num_envs: 8
  clip_rewards: true
  end_on_life_loss: true
model:
  id: cnn
rollout_steps: 128
batch_size: 256
epochs: 4
clip_epsilon: 0.1
entropy_coeff: 0.01
normalize:
  returns: false
optim:
  lr: {start: 2.5e-4, end: 0}
