import numpy as np
import pytest
import torch
from env_tools import policy_for

from torchrl_ext.data.fast_collector import FastCollector
from torchrl_ext.data.stock_collectors import direct_collector
from torchrl_ext.envs import make_env
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.steppers import RECORDED
from torchrl_ext.graph import Compiler
from torchrl_ext.training import checkpoints

STACKED = [
    {"_target_": "ObservationNorm", "loc": 1, "scale": 0.5, "in_keys": ["observation"]},
    {"_target_": "CatFrames", "N": 3, "dim": -1, "in_keys": ["observation"]},
    {"_target_": "RewardScaling", "loc": 0, "scale": 0.1},
    {"_target_": "RewardSum"},
    {"_target_": "StepCounter", "max_steps": 6},
]
TEAM_STACKED = [
    {"_target_": "CatFrames", "N": 2, "dim": -1, "in_keys": [["agents", "observation"]]}
]
SEEN = {"in_keys": ["observation"]}
PLAIN = [
    *STACKED[:3],
    {"_target_": "ClipTransform", "low": -0.5, "high": 4, **SEEN},
    {"_target_": "UnsqueezeTransform", "dim": -1, **SEEN},
    {"_target_": "PermuteTransform", "dims": [-1, -2], **SEEN},
    {"_target_": "FlattenObservation", "first_dim": -2, "last_dim": -1, **SEEN},
    {"_target_": "CatTensors", "out_key": "observation", "del_keys": False, **SEEN},
    {"_target_": "RewardClipping", "clamp_min": -0.5, "clamp_max": 0.5},
    {"_target_": "SignTransform", "in_keys": ["reward"]},
]
ENVS = {
    "recorded": {"id": "CartPole-v1", "transforms": PLAIN},
    "recorded_lives": {
        "id": "env_probes:ThreeLives",
        "end_on_life_loss": True,
        "transforms": STACKED[2:3],
    },
    "cartpole": {"id": "CartPole-v1"},
    "nested": {"id": "env_probes:Strict", "kwargs": {"observes": "nested", "acts": "nested"}},
    "masked": {"id": "env_probes:Masked"},
    "transformed": {"id": "env_probes:Drift", "transforms": STACKED},
    "discretised": {
        "id": "env_probes:Drift",
        "transforms": [{"_target_": "ActionDiscretizer", "num_intervals": 5}],
    },
    "lives": {"id": "env_probes:ThreeLives", "end_on_life_loss": True, "clip_rewards": True},
    "teams": {"suite": "vmas", "id": "simple_tag", "max_steps": 5},
    "team_stacked": {"suite": "vmas", "id": "balance", "max_steps": 5, "transforms": TEAM_STACKED},
}
CASES = [
    *((name, "mlp") for name in ENVS),
    *(("cartpole", "gru"), ("transformed", "lstm"), ("teams", "gru")),
]


def fast(env, policy, frames):
    return FastCollector(env, policy, frames_per_batch=frames, compiler=Compiler(False))


def rounds(collector, count):
    torch.manual_seed(1)
    return [batch.clone() for _, batch in zip(range(count), collector, strict=False)]


@pytest.mark.parametrize(("name", "model"), CASES)
def test_it_yields_what_the_stock_collector_does(name, model):
    results = []
    for build in (fast, direct_collector):
        env = make_env(ENVS[name], num_envs=3)
        collector = build(env, policy_for(env, f"model={model}"), 36)
        collector.set_seed(5)
        if build is direct_collector:
            collector.reset()
        results.append(rounds(collector, 2))
        collector.shutdown()
    assert any(batch["next", "done"].any() for batch in results[0])
    for ours, stock in zip(*results, strict=True):
        assert (ours.batch_size, ours.names) == (stock.batch_size, stock.names)
        ours, stock = to_arrays(ours), to_arrays(stock)
        assert ours.keys() == stock.keys()
        for key, array in ours.items():
            np.testing.assert_array_equal(array, stock[key], str(key), strict=True)


@pytest.mark.parametrize(
    ("name", "model"), [("transformed", "lstm"), ("team_stacked", "gru"), ("recorded", "mlp")]
)
def test_a_restored_collector_goes_on_exactly(name, model, tmp_path):
    first, second = (
        fast(env, policy_for(env, f"model={model}"), 14)
        for env in (make_env(ENVS[name], seed, num_envs=2) for seed in (0, 1))
    )
    rounds(first, 1)
    checkpoints.write(tmp_path / "state.pt", {"collector": first.state_dict()})
    second.load_state_dict(checkpoints.read(tmp_path / "state.pt")["collector"])
    np.testing.assert_equal(*(to_arrays(rounds(each, 1)[0]) for each in (first, second)))


def test_the_stock_collector_is_compared_with_every_transform_that_is_recorded():
    assert {each["_target_"] for each in PLAIN} == {kind.__name__ for kind in RECORDED}


def test_total_frames_ends_the_iteration():
    env = make_env("CartPole-v1", num_envs=2)
    collector = FastCollector(env, policy_for(env), frames_per_batch=8, total_frames=24)
    assert [batch.shape for batch in collector] == 3 * [(2, 4)]
