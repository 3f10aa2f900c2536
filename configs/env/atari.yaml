suite: atari
id: ALE/Pong-v5
clip_rewards: true
end_on_life_loss: false
