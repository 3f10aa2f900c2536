from functools import partial

import pytest
import torch
from probes import Counter
from run_probes import Shifted, in_turn
from run_tools import PPO

import torchrl_ext as tx
from torchrl_ext.seeding import RandomStream, derive_seed, seed_everything
from torchrl_ext.training import evaluation


def test_short_episodes_count_no_more_than_long_ones(train):
    tx.register_env("uneven")(in_turn(partial(Counter, length=1), partial(Counter, length=10)))
    summary = train(*PPO, "frames=32", "env.id=uneven", "eval.episodes=10").summary
    assert [summary[f"eval_{name}"] for name in ("return", "return_std", "length")] == [
        5.5,
        4.5,
        5.5,
    ]


@pytest.mark.parametrize(("episodes", "expected"), [(1, 1), (3, (1 + 1 + 10) / 3)])
def test_exactly_the_episodes_asked_for_are_counted(train, episodes, expected):
    tx.register_env("uneven")(in_turn(partial(Counter, length=1), partial(Counter, length=10)))
    result = train(*PPO, "frames=32", "env.id=uneven", f"eval.episodes={episodes}")
    assert result.eval_return == pytest.approx(expected)


def test_evaluation_leaves_the_normaliser_alone(train):
    def weights(*shifts):
        tx.register_env("shifted")(in_turn(*(partial(Shifted, shift) for shift in shifts)))
        return tx.load(train(*PPO, "env.id=shifted", "eval.every=32").dir).policy.state_dict()

    # The first two copies train, and the next two evaluate.
    torch.testing.assert_close(weights(0, 0, 100, 100), weights(0), rtol=0, atol=0)


def test_returns_are_the_envs_own_whatever_the_transforms(train):
    scaling = "env.transforms=[{_target_: torchrl.envs.RewardScaling, loc: 0, scale: 10}]"
    result = train(*PPO, "frames=32", "env.id=probes:Const", scaling)
    assert (result.eval_return, result.metrics.episode_return[0]) == (5, 5)


def test_an_endless_episode_is_capped(train, monkeypatch, capsys):
    endless = (*PPO, "frames=32", "env.id=probes:Const", "env.kwargs.length=-1")
    assert train(*endless, "eval.max_steps=7").eval_return == 7
    monkeypatch.setattr(evaluation, "CAP_WITHOUT_TIME_LIMIT", 30)
    assert train(*endless, "eval.max_steps=null").eval_return == 30
    assert "ends episodes after 30 steps. Set eval.max_steps" in capsys.readouterr().err


def test_the_metric_picks_the_best(train):
    scaled = ("env.id=run_probes:Spoiled", "env.kwargs.value=3", "eval.metric=eval_length")
    summary = train(*PPO, "frames=32", *scaled).summary
    assert (summary["eval_return"], summary["best"]["score"]) == (30, 10)


def test_neighbouring_seeds_share_no_env(train):
    def copies(seed):
        made = []
        tx.register_env("watched")(lambda: made.append(Counter()) or made[-1])
        train(*PPO, "frames=32", "env.id=watched", f"seed={seed}")
        return [env.copy for env in made]

    first = copies(0)
    assert len({*first, *copies(1), *copies(2)}) == 12
    assert copies(0) == first


def test_a_private_stream_goes_on_by_itself_and_spares_the_global_one():
    seed_everything(1)
    expected = torch.rand(4).tolist()
    seed_everything(1)
    stream, drawn = RandomStream(1), {"inside": [], "outside": []}
    for _ in range(4):
        with stream.active():
            drawn["inside"].append(torch.rand(()).item())
        drawn["outside"].append(torch.rand(()).item())
    assert drawn == {"inside": expected, "outside": expected}
    assert len({derive_seed(seed, "env", copy) for seed in range(30) for copy in range(30)}) == 900
