suite: gym
