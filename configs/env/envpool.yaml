suite: envpool
id: CartPole-v1
