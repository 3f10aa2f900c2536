import numpy as np
import pytest
import torch
from env_tools import play
from torchrl.envs import Transform, check_env_specs

import torchrl_ext as tx
from torchrl_ext.envs import groups_of, make_env

OBSERVATION = {"in_keys": ["observation"]}


@pytest.mark.parametrize("infers", [False, True])
def test_frames_stack_within_an_episode(infers):
    stack = {"_target_": "CatFrames", "N": 2, "dim": -1, **OBSERVATION}
    env = make_env("probes:Counter", kwargs={"length": 2}, transforms=[stack], num_envs=2)
    check_env_specs(env)
    assert groups_of(env)[0].observation_space.shape == (6,)
    with torch.inference_mode(infers):
        steps = play(env, 3)
    times = [[shown["observation",][0, 2::3].tolist() for shown in step] for step in steps]
    assert times == [[[0, 0], [0, 1]], [[0, 1], [1, 2]], [[0, 0], [0, 1]]]


def test_rewards_change_and_returns_stay_raw():
    env = make_env("probes:Const", transforms=[{"_target_": "RewardScaling", "loc": 1, "scale": 2}])
    _, after = play(env, 3)[-1]
    assert (after["reward",].item(), after["episode_return",].item()) == (3, 3)
    assert play(env, 2)[-1][1]["episode_return",].item() == 2


class Overshoot(Transform):
    def __init__(self):
        super().__init__(in_keys_inv=["action"], out_keys_inv=["action"])

    def _inv_apply_transform(self, action):
        return action * 0 + 9


def test_an_action_that_a_transform_pushes_out_of_bounds_is_clipped(monkeypatch):
    monkeypatch.setattr("probes.Overshoot", Overshoot, raising=False)
    env = make_env("env_probes:Drift", transforms=[{"_target_": "probes.Overshoot"}])
    assert play(env, 1)[0][1]["reward",].item() == 2


def test_parts_of_a_dict_observation_can_be_transformed():
    image = {"in_keys": [["observation", "image"]]}
    chain = [
        {"_target_": "PermuteTransform", "dims": [-1, -3, -2], **image},
        {"_target_": "CatFrames", "N": 2, "dim": -3, **image},
    ]
    env = make_env("env_probes:Strict", kwargs={"observes": "camera"}, transforms=chain)
    stacked = play(env, 1)[0][1]["observation", "image"]
    assert (stacked.shape, stacked.dtype) == ((1, 6, 36, 40), np.uint8)
    assert groups_of(env)[0].observation_space["image"].shape == (6, 36, 40)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"N": 2}, "needs a _target_"),
        ({"_target_": "CatFrame"}, "Did you mean 'CatFrames'"),
        ({"_target_": "pathlib.Path"}, "not a TorchRL Transform"),
        ({"_target_": "StepCounter", "max_step": 2}, "Did you mean 'max_steps'"),
        ({"_target_": "CatFrames", "N": 2, "dim": -1}, "reads pixels.*observation"),
        ({"_target_": "CatFrames", "N": 2, "dim": 1, **OBSERVATION}, "CatFrames.*dim must be"),
        (
            {"_target_": "CatFrames", "N": 2, "dim": -1, "out_keys": ["x"], **OBSERVATION},
            "writes x",
        ),
        ({"_target_": "SelectTransform"}, "remove .*training reads"),
        ({"_target_": "VecNormV2", **OBSERVATION}, "normalize.observations"),
        ({"_target_": "ObservationNorm", **OBSERVATION}, "needs loc and scale"),
        ({"_target_": "FrameSkipTransform", "frame_skip": 2}, "steps the env by itself"),
    ],
)
def test_a_transform_that_would_mislead_is_refused(config, message):
    with pytest.raises(tx.UsageError, match=message):
        make_env("CartPole-v1", transforms=[config])
