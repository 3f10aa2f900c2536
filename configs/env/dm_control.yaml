suite: dm_control
id: cartpole-swingup
