import pytest
import torch
from recipe_cases import TINY, parts_of_run
from torchrl.objectives import HardUpdate

from torchrl_ext import UsageError


@pytest.mark.parametrize(
    ("settings", "entropy"),
    [
        (("env.id=HalfCheetah-v5", "eval.max_steps=1"), -6),
        (("env=vmas", "env.kwargs.n_agents=4", "env.num_envs=2", "eval.max_steps=1"), -2),
    ],
)
def test_sac_aims_at_minus_one_nat_per_action_of_one_agent(train, settings, entropy):
    with parts_of_run() as parts:
        train("sac", *settings, "frames=4", "warmup_frames=0", "batch_size=2", "model.hidden=[4]")
    assert parts.learner.loss.target_entropy == entropy


@pytest.mark.parametrize("copies", [1, 4])
def test_target_copies_keep_their_interval_in_frames_over_resumes(train, monkeypatch, copies):
    copied = []
    monkeypatch.setattr(HardUpdate, "step", lambda _: copied.append(1))
    settings = (
        "env.id=probes:Match",
        f"env.num_envs={copies}",
        "warmup_frames=0",
        "target_every=80",
    )
    result = train("dqn", *TINY["dqn"], *settings, "frames=208")
    for frames in (400, 608, 800):
        train("dqn", f"resume={result.dir}", f"frames={frames}")
    assert len(copied) == 10


def test_td3_moves_actor_and_targets_at_every_second_update(train):
    def after(updates):
        with parts_of_run() as parts:
            train("td3", *TINY["td3"], "env.id=probes:Match", f"frames={50 + updates}")
        loss = parts.learner.loss
        names = ("qvalue", "actor", "target_qvalue", "target_actor")
        return [getattr(loss, f"{name}_network_params").data for name in names]

    start, one, two = map(after, range(3))
    assert [(a != b).any() for a, b in zip(start, one, strict=True)] == [True, False, False, False]
    assert all((a != b).any() for a, b in zip(one, two, strict=True))
    head = ("network", "trunks", "0", "head", "bias")
    torch.testing.assert_close(two[3][head], 0.995 * one[3][head] + 0.005 * two[1][head])


def test_warm_up_is_uniform_and_makes_no_update(train):
    with parts_of_run() as parts:
        result = train("td3", "frames=1000", "warmup_frames=1000", "eval.max_steps=1")
    actions = parts.source.buffer.storage.get(torch.arange(1000))["agent", "action"]
    assert result.summary["updates"] == 0
    assert actions.std().item() == pytest.approx(3**-0.5, abs=0.03)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("sac", ["env.id=CartPole-v1"], r"continuous actions.*Discrete\(2\)"),
        ("td3", ["env.id=CartPole-v1"], "continuous actions"),
        ("dqn", ["env.id=Pendulum-v1"], "single Discrete action.*Box"),
        ("discrete_sac", ["env.id=Pendulum-v1"], "single Discrete action"),
        ("rainbow", ["model=gru"], "buffer.n_step=1"),
        ("tqc", ["quantiles=2"], "dropped_quantiles"),
        ("sac", ["buffer.storage=gpu"], "device=cuda"),
        (
            "dqn",
            [
                "env.id=probes:Corner",
                "env.kwargs.shape=[400,400,3]",
                "frames=1e9",
                "compile=false",
                "buffer.size=1e8",
            ],
            r"needs 52,8\d\d\.\d GB.*buffer.storage=disk or buffer.size=\d+",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(train, tmp_path, recipe, settings, message):
    with pytest.raises(UsageError, match=message):
        train(recipe, *settings, "out=run")
    assert not (tmp_path / "run").exists()
