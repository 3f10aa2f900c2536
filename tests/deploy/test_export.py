import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from env_probes import Drift, Masked, Strict
from env_tools import transforms
from run_tools import ROOT, command
from torchrl.envs import ObservationTransform

import torchrl_ext as tx
from torchrl_ext.deploy import checking, export, onnx_graph
from torchrl_ext.deploy.step import Step
from torchrl_ext.envs import Group
from torchrl_ext.envs.codec import Codec
from torchrl_ext.training import checkpoints

SMALL = ("compile=false", "model.hidden=[8]", "eval.max_steps=5")
PPO = ("ppo", *SMALL, "env.num_envs=2", "rollout_steps=16", "batch_size=16", "frames=32")
OFF_POLICY = (*SMALL, "frames=40", "warmup_frames=36", "batch_size=8")
ALONE = """
import sys
sys.modules.update(torch=None, torchrl_ext=None, onnx=None)
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
observations = np.linspace(-0.2, 0.2, 40, dtype=np.float32).reshape(10, 4)
print(session.run(["action"], {"observation": observations})[0].tolist())
"""


class Runner:
    """Uses a file as docs/deploy.md says."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["torchrl_ext"])
        self.memory = {}

    def reset(self, copies=1):
        if "memory" in self.about["inputs"]:
            size = self.about["inputs"]["memory"]["shape"]
            self.memory = {"memory": np.zeros((copies, *size), np.float32)}

    def __call__(self, feed):
        values = self.session.run(None, feed | self.memory)
        outputs = dict(zip(self.about["outputs"], values, strict=True))
        if self.memory:
            self.memory = {"memory": outputs.pop("next_memory")}
        return outputs


def flat(value, name):
    """A raw value under the names of its arrays, with a batch of one."""
    if isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, part in items for k, v in flat(part, f"{name}.{key}").items()}
    return {name: np.asarray(value)[None]}


def assert_plays_as_loaded(run, env, path=None, episodes=2):
    runner, agent, seen = Runner(path or export(run)), tx.load(run), []
    for seed in range(episodes):
        (observation, info), is_over = env.reset(seed=seed), False
        runner.reset(), agent.reset()
        while not is_over:
            action = agent.act(observation, info.get("action_mask"))
            feed = flat(observation, "observation")
            if "action_mask" in info:
                feed["action_mask"] = info["action_mask"][None]
            outputs = runner(
                {k: v.astype(runner.about["inputs"][k]["dtype"]) for k, v in feed.items()}
            )
            expected = flat(action, "action")
            assert outputs.keys() == expected.keys()
            for name, value in expected.items():
                np.testing.assert_allclose(outputs[name], value, rtol=1e-3, atol=1e-5)
            seen.append(outputs)
            observation, _, terminated, truncated, info = env.step(action)
            is_over = terminated or truncated
    return seen


def test_the_command_writes_one_file_that_runs_without_torch(train, capsys):
    run = train(*PPO, "normalize.observations=true").dir
    before = set(run.iterdir())
    capsys.readouterr()
    assert command("export", str(run)) == 0
    path = run / "agent.onnx"
    assert capsys.readouterr() == (f"{path}\n", "")
    assert set(run.iterdir()) - before == {path}
    assert str(ROOT).encode() not in path.read_bytes()
    assert Runner(path).about["checked_on"] == "450 observations from the env"

    printed = subprocess.check_output([sys.executable, "-c", ALONE, path], text=True)
    observations = np.linspace(-0.2, 0.2, 40, dtype=np.float32).reshape(10, 4)
    assert json.loads(printed) == list(map(tx.load(run).act, observations))
    assert set(json.loads(printed)) == {0, 1}


def test_images_dicts_and_starts(train):
    spaces = {"observes": "camera", "acts": "unequal"}
    run = train(
        *PPO, "env.id=env_probes:Strict", *(f"+env.kwargs.{k}={v}" for k, v in spaces.items())
    )
    env = Strict(**spaces)
    for outputs in assert_plays_as_loaded(run.dir, env):
        assert env.action_space.contains(outputs["action"][0].astype(np.int8))


@pytest.mark.slow
def test_every_kind_of_space(train):
    kwargs = ("+env.kwargs.observes=everything", "+env.kwargs.acts=nested")
    run = train(*PPO, "env.id=env_probes:Strict", *kwargs, "model=lstm")
    assert_plays_as_loaded(run.dir, Strict("everything", "nested"))


def test_only_the_legal_action_is_chosen(train):
    run = train("dqn", *OFF_POLICY, "env.id=env_probes:Masked")
    assert len({int(o["action"][0]) for o in assert_plays_as_loaded(run.dir, Masked())}) > 1


def test_memory_and_transforms_restart_for_each_row_alone(train):
    chain = transforms(
        "ObservationNorm,loc:1000,scale:50,standard_normal:true,in_keys:[observation]",
        "CatFrames,N:3,dim:-1,in_keys:[observation]",
        "RewardScaling,loc:0,scale:0.1",
        "StepCounter",
    )
    run = train(*PPO, "env.id=env_probes:Drift", "model=gru", "model.memory_size=8", chain).dir
    assert_plays_as_loaded(run, Drift())

    runner = Runner(run / "agent.onnx")
    runner.reset(copies=2)
    feed = {"observation": np.full((2, 2), 1080, np.float32)}
    first = runner(feed)["action"]
    runner({"observation": np.full((2, 2), 900, np.float32)})
    runner.memory["memory"][0] = 0
    again = runner(feed)["action"]
    assert again[0] == first[0]
    assert abs(again[1] - first[1]) > 1e-5


def test_actions_pass_through_their_transforms(train):
    chain = transforms("ActionDiscretizer,num_intervals:4")
    run = train("dqn", *OFF_POLICY, "env.id=env_probes:Drift", chain)
    actions = {float(o["action"][0, 0]) for o in assert_plays_as_loaded(run.dir, Drift())}
    assert actions <= {-1.5, -0.5, 0.5, 1.5}


def test_groups_have_inputs_and_outputs_of_their_own(train):
    from mpe2 import simple_tag_v4

    run = train("ippo", *PPO[1:], "env=pettingzoo", "env.id=mpe2.simple_tag_v4").dir
    runner = Runner(export(run))
    observations, _ = simple_tag_v4.parallel_env().reset(seed=0)
    feed = {}
    for group, agents in runner.about["agents"].items():
        feed[f"{group}.observation"] = np.array([[observations[agent] for agent in agents]])
        feed[f"{group}.active"] = np.ones((1, len(agents), 1), bool)
    outputs, expected = runner(feed), tx.load(run).act(observations)
    assert outputs["adversary.action"].tolist() == [[expected[f"adversary_{i}"] for i in range(3)]]
    assert outputs["agent.action"].tolist() == [[expected["agent_0"]]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        ("sac", *OFF_POLICY),
        ("td3", *OFF_POLICY),
        ("rainbow", *OFF_POLICY),
        ("qmix", *OFF_POLICY, "env=pettingzoo", "env.num_envs=2"),
        ("mappo", *PPO[1:], "env=vmas", "model=attention"),
        ("mappo", *PPO[1:], "env=vmas", "env.id=navigation", "model=gnn"),
        (*PPO, "env=pettingzoo", "env.id=pettingzoo.classic.tictactoe_v3", "model=lstm"),
        ("dreamer", "compile=false", "frames=16", "eval.max_steps=5"),
        ("r2d2", *OFF_POLICY[:3], "frames=64"),
        (*PPO, "env.id=torchrl.envs:PendulumEnv"),
    ],
)
def test_other_actors_and_suites_take_any_batch(train, case):
    session = Runner(export(train(*case).dir)).session
    assert {port.shape[0] for port in session.get_inputs()} == {"batch"}


def test_a_run_with_no_env_is_checked_on_its_dataset(train, tmp_path):
    observations = np.random.default_rng(0).normal(size=(40, 2))
    steps = {"observations": observations, "next_observations": observations + 1}
    steps |= {"actions": np.arange(40) % 3, "rewards": np.ones(40)}
    np.savez("rows.npz", **steps, terminals=np.arange(40) % 10 == 9, timeouts=np.zeros(40, bool))
    run = train("bc", *SMALL, "dataset=rows.npz", "frames=2").dir
    assert Runner(export(run)).about["checked_on"] == "450 observations from the dataset"
    (tmp_path / "rows.npz").unlink()
    assert Runner(export(run)).about["checked_on"] == "450 observations drawn from the spaces"
    with pytest.raises(tx.UsageError, match="no env"):
        tx.video(run)


def test_an_agent_of_a_table_takes_encoded_rows(train, tmp_path):
    (tmp_path / "plans.csv").write_text("region,plan\n" + "north,small\nsouth,large\n" * 20)
    table = ("env.id=plans.csv", "env.kwargs.label=plan", "strategy=linucb")
    runner = Runner(export(train("bandit", *table, "compile=false", "frames=160").dir))
    (column,), labels = (runner.about["table"][part] for part in ("columns", "labels"))
    (name,) = runner.about["inputs"]
    chosen = [labels[index] for index in runner({name: np.eye(2, dtype=np.float32)})["action"]]
    assert dict(zip(column["categories"], chosen, strict=True)) == {
        "north": "small",
        "south": "large",
    }


def test_a_stored_run_of_the_first_format_exports(tmp_path):
    path = export(ROOT / "tests/runs/format_1", out=tmp_path)
    assert Runner(path).about["outputs"]["action"]["shape"] == [1]


class Doubling(ObservationTransform):
    def __init__(self):
        super().__init__(["observation"], ["observation"])

    def _apply_transform(self, observation):
        return observation * 2

    def _reset(self, tensordict, reset):
        return self._call(reset)


class Counting(Doubling):
    calls = 0

    def _apply_transform(self, observation):
        self.calls += 1
        return observation * (self.calls < 10_000)


class Noisy(Doubling):
    def _apply_transform(self, observation):
        return observation + torch.randn_like(observation)


class InNumPy(Doubling):
    def _apply_transform(self, observation):
        return torch.from_numpy(np.sin(observation.numpy()))


@pytest.fixture
def with_transform(train, monkeypatch):
    """A saved agent that has the transform."""
    run = train(*PPO, "epochs=1").dir
    monkeypatch.setitem(sys.modules, "own", sys.modules[__name__])
    saved = checkpoints.open_run(run)["agent"]
    return lambda config: tx.Agent(saved | {"transforms": [config]})


def test_transforms_that_onnx_cannot_carry_are_named(with_transform):
    for config, message in [
        ({"_target_": "own.Counting"}, "Counting .* keeps state"),
        ({"_target_": "own.Noisy"}, "Noisy .* random"),
        ({"_target_": "own.InNumPy"}, "InNumPy .* Tensor.numpy"),
        ({"_target_": "TimeMaxPool", "in_keys": ["observation"], "T": 2}, "TimeMaxPool .* earlier"),
    ]:
        with pytest.raises(tx.UsageError, match=message):
            Step(with_transform(config))
    step = Step(with_transform({"_target_": "own.Doubling"}))
    observations = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    agent = with_transform({"_target_": "own.Doubling"})
    expected = [agent.act(observation.numpy()) for observation in observations]
    assert step({("observation",): observations})["action",].tolist() == expected


def test_a_file_that_disagrees_is_not_written(train, monkeypatch):
    run = train(*PPO, "env.id=Pendulum-v1").dir
    (run / "agent.onnx").write_text("earlier")
    monkeypatch.setattr(onnx_graph, "_in_space", lambda value, port: value + 0.01)
    with pytest.raises(tx.UsageError, match="disagrees with the agent on 450 of 450"):
        export(run)
    assert (run / "agent.onnx").read_text() == "earlier"
    with pytest.raises(tx.UsageError, match=r"end in \.onnx"):
        export(run, out=run / "config.yaml")
    with pytest.raises(tx.UsageError, match=r"takes no observation of shape \(4,\)"):
        export(run, "env.id=CartPole-v1")


def test_drawn_values_lie_in_their_spaces():
    env = Strict("nested")
    group = Group(env.observation_space, env.action_space)
    now = checking.drawn(list(onnx_graph.inputs_of(group)))[0]
    decoded = Codec(env.observation_space, ("observation",)).decode(now)
    assert [env.observation_space.contains(value) for value in decoded] == [True] * 3


def test_bounds_are_rounded_inwards():
    box = gym.spaces.Box(-0.1, 0.1, (2,), np.float64)  # float32's 0.1 is above float64's.
    port = onnx_graph.Port(("action",), (2,), np.dtype("float32"), box)
    action = onnx_graph._in_space(torch.tensor([-5.0, 5.0]), port).numpy()
    assert box.contains(action)
    np.testing.assert_allclose(action, [-0.1, 0.1], rtol=1e-6)
