"""Runs that learn from a dataset: with an env, without one, resumed, and going on online."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from offline_cases import TINY_OFFLINE, match_file, on_match
from recipe_cases import parts_of_run
from run_tools import assert_same_run, command, contents, rows

import torchrl_ext as tx
from torchrl_ext.config.resume import saved_config
from torchrl_ext.datasets import load_dataset
from torchrl_ext.training.recording import record

BC = ("bc", *TINY_OFFLINE["bc"], "compile=false", "frames=5")


@pytest.mark.parametrize("recipe", ["td3_bc", "iql", "discrete_iql", "cql", "discrete_cql"])
def test_does_well_from_data_that_is_mostly_wrong(train, recipe):
    result = train(*on_match(recipe), "frames=250")
    # The best is 10, and the data's mean about 4.
    assert result.eval_return > 8
    assert result.summary["compile"]["update"] == "traced"
    assert result.frames == result.summary["updates"] == 250


@pytest.mark.parametrize(("skill", "score"), [(0.7, 10), (0.3, 0)])
def test_bc_does_what_the_data_mostly_does(train, skill, score):
    assert train(*on_match("bc", skills=[skill]), "frames=60").eval_return == score


def test_without_an_env_it_trains_and_loads_but_has_no_score(capsys):
    data = match_file("my data.npz", skills=[1])
    assert command("train", *BC, data, "frames=40", "out=run", "log_every=10") == 0
    said = capsys.readouterr()
    assert said.out.startswith("Done after 40 frames")
    assert "env.id=" in said.err
    summary = json.loads(Path("run/result.json").read_text())
    assert [summary[key] for key in ("eval_return", "best", "env", "frames")] == [None] * 3 + [40]
    assert float(rows("run")[-1]["loss_bc"]) < float(rows("run")[0]["loss_bc"])
    assert Path("run/curve.png").exists()
    assert [tx.load("run").act([sign]) for sign in (-1.0, 1.0)] == [0, 1]
    with pytest.raises(tx.UsageError, match=r"Name one with env\.id="):
        tx.evaluate("run")
    assert tx.evaluate("run", "env.id=probes:Match")["eval_return"] == 10
    assert tx.train("bc", "resume=run", "frames=45").frames == 45


def test_actions_that_the_data_bounded_are_scored_in_the_envs_units(train):
    def trained_on(torque):
        steps = {"observations": np.zeros((9, 3)), "actions": np.full(9, torque)}
        np.savez("d", **steps, rewards=np.zeros(9), terminals=np.arange(9) == 8, timeouts=[0] * 9)
        return train(*BC, "dataset=d.npz", "frames=1").dir

    run = trained_on(1.5)
    assert record(run, "env.id=Pendulum-v1", "env.max_steps=2", out="played", episodes=1)
    played = load_dataset("played").columns
    wanted = tx.load(run).act(played["observation",][0])
    assert played["action",][0] == pytest.approx(wanted, rel=1e-4)
    assert tx.evaluate(run, "env.id=Pendulum-v1", "eval.max_steps=2")["eval_length"] == 2
    with pytest.raises(tx.UsageError, match=r"Box\(-2.5, 2.5"):
        tx.evaluate(trained_on(2.5), "env.id=Pendulum-v1")


def test_the_env_and_the_reference_returns_come_from_the_dataset(train):
    def leaning(observation):
        return int(observation[2] + observation[3] > 0)

    record("random", "env.id=CartPole-v1", "env.max_steps=30", out="d", episodes=2, expert=leaning)
    result = train(*BC, "dataset=d")
    low, high = load_dataset("d").reference_returns
    env = saved_config(result.dir).env
    assert (env.id, env.max_steps, high) == ("CartPole-v1", 30, 30)
    expected = pytest.approx(100 * (result.eval_return - low) / (high - low))
    assert result.summary["eval_normalized_score"] == expected
    assert tx.evaluate(result.dir)["eval_normalized_score"] == expected
    assert train(*BC, "dataset=d", "env.id=null").eval_return is None

    sweep = ("train", *BC, "dataset=d", "-m", "seed=0", "out=sweep", "eval.every=0")
    assert command(*sweep) == command(*sweep) == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=CartPole-v1"], r"d does not fit CartPole-v1: its observations are Box\(-1"),
        (["env.id=probes:Match", "env.kwargs.continuous=true"], r"its actions are Discrete\(2\)"),
        (["env.id=probes:OneLegal"], "only the env has action masks"),
        (["env.id=probes:Match", "env.clip_rewards=true"], "env.clip_rewards would change"),
        (["env=vmas", "env.id=balance"], "this env has several agents"),
        (["dataset=null", "env.id=null"], "nothing to record"),
        (["batch_size=null"], "needs a batch_size"),
        (["eval.reference_returns=[5,5]"], "an expert's higher one"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused(train, overrides, message):
    record("random", "env.id=probes:Match", out="d", episodes=1)
    with pytest.raises(tx.UsageError, match=message):
        train(*BC, "dataset=d", *overrides, "out=run")
    assert not Path("run").exists()


def test_a_resumed_run_is_exact_and_needs_the_same_data(train):
    settings = (*on_match("td3_bc"), "compile=false")
    whole, split = (train(*settings, f"frames={frames}") for frames in (6, 3))
    shutil.move("match.npz", "moved.npz")
    match_file("match.npz", continuous=True, skills=[0.5])
    before = contents(split.dir)
    with pytest.raises(tx.UsageError, match="The dataset has changed"):
        train("td3_bc", f"resume={split.dir}", "frames=6")
    assert contents(split.dir) == before
    train("td3_bc", f"resume={split.dir}", "frames=6", "dataset=moved.npz")
    assert_same_run(whole.dir, split.dir)


def test_it_learns_online_what_the_data_never_shows(train):
    settings = ("frames=20", "epsilon=0.5", "loss.min_q_weight=0.1")
    offline = train(*on_match("discrete_cql", skills=[0]), *settings)
    more = (f"resume={offline.dir}", "online.after=20", "frames=200")
    online = train("discrete_cql", *more)
    assert (offline.eval_return, online.eval_return) == (0, 10)
    assert online.metrics.dropna(subset="episode_return")["frames"].min() > 20


def test_going_online_later_equals_planning_to(train):
    settings = (*on_match("iql"), "compile=false", "online.share=0.25")
    with parts_of_run() as parts:
        whole = train(*settings, "online.after=3", "frames=11")
    batch = next(iter(parts.source)).fetch()["agent"]
    recorded = load_dataset("match.npz").columns["action",]
    assert np.isin(batch["action"], recorded).ravel().tolist() == [False] * 8 + [True] * 24

    split = train(*settings, "frames=3")
    for frames in (7, 11):
        train("iql", f"resume={split.dir}", "online.after=3", f"frames={frames}")
    assert_same_run(whole.dir, split.dir)
    with pytest.raises(tx.UsageError, match=r"went online already. Keep online.after=3"):
        train("iql", f"resume={split.dir}", "online.after=null", "frames=20")

    with parts_of_run() as started:
        train(*settings, f"start_from={whole.dir}", "online.after=0", "frames=2", "optim.lr=0")
    torch.testing.assert_close(started.update.parameters, parts.update.parameters)


def test_bc_with_memory_recalls_a_cue(train):
    cues = []

    def remembering(observation):
        cues.append(observation[0] or cues[-16])
        return int(cues[-1] > 0)

    record(remembering, "env.id=probes:Recall", out="d", episodes=16)
    memory = ("model=gru", "model.memory_size=8", "model.sequence_length=8", "eval.episodes=10")
    result = train(
        "bc", *TINY_OFFLINE["bc"], "dataset=d", "env.id=probes:Recall", *memory, "frames=60"
    )
    assert result.eval_return == 1


def test_with_no_dataset_it_records_one_once_and_says_so(train, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = (*BC, "env.id=probes:Match", "dataset.teacher_frames=2048", "dataset.episodes=4")
    first = saved_config(train(*settings).dir).dataset.id
    assert "No dataset was named. Training ppo on probes:Match" in capsys.readouterr().err
    assert saved_config(train(*settings, "seed=1").dir).dataset.id == first
    assert "recorded earlier" in capsys.readouterr().err
    assert Path(first).parent == tmp_path / "cache/torchrl-ext"
    dataset = load_dataset(first)
    assert len(dataset) == 5 * 4 * 10
    assert dataset.returns[:4].tolist() == [10] * 4
    assert dataset.reference_returns == (pytest.approx(5, abs=1), 10)
    assert dataset.returns[4:8].mean() < 8


@pytest.mark.slow
@pytest.mark.parametrize("recipe", TINY_OFFLINE)
def test_every_mode_computes_the_same(train, recipe):
    weights = {}
    for mode in ("false", "trace", "true"):
        with parts_of_run() as parts:
            train(
                *on_match(recipe), "frames=6", "optim.lr=1e-3", "optim.eps=1e-4", f"compile={mode}"
            )
        weights[mode] = parts.update.parameters
    torch.testing.assert_close(weights["trace"], weights["false"], rtol=0, atol=0)
    torch.testing.assert_close(weights["true"], weights["false"], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mlp", "gru"])
@pytest.mark.parametrize("recipe", ["td3_bc", "iql", "discrete_iql", "cql", "discrete_cql"])
def test_trains_on_mapped_images_and_goes_online(train, recipe, model):
    _, *settings, _ = on_match(recipe)
    settings = [each.replace("Match", "Corner") for each in settings]
    record("random", *settings[-2:], out="d", episodes=3)
    online = [] if recipe == "td3_bc" else ["online.after=2"]
    more = ("dataset=d", "dataset.memory_map=true", f"model={model}", "model.sequence_length=4")
    result = train(recipe, *settings, *more, *online, "frames=8", "compile=trace")
    assert result.summary["updates"] == 8
    assert result.summary["compile"]["update"] == "traced"
