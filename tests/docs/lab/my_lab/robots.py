import gymnasium as gym
import numpy as np


def make_robot():
    env = gym.make("CartPole-v1")
    parts = {
        "camera": gym.spaces.Box(0, 255, (16, 16, 3), np.uint8),
        "lidar": env.observation_space,
    }
    return gym.wrappers.TransformObservation(
        env,
        lambda state: {"camera": np.zeros((16, 16, 3), np.uint8), "lidar": state},
        gym.spaces.Dict(parts),
    )
