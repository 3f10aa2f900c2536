"""The `skills` recipe, from a declaration to a loaded and exported agent."""

import json
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skill_probes as probes
import torch
from omegaconf import OmegaConf
from run_tools import ROOT

import torchrl_ext as tx
from torchrl_ext import skills
from torchrl_ext.config import compose
from torchrl_ext.config.resume import saved_config
from torchrl_ext.errors import Interrupted
from torchrl_ext.plain_data import from_config
from torchrl_ext.skills import PID, Agent, Learned, Maintain, Programmed, Teacher, drawing
from torchrl_ext.skills.classroom import Classroom
from torchrl_ext.skills.courses import Course
from torchrl_ext.skills.fingerprints import fingerprint
from torchrl_ext.training import checkpoints, curves, folder

QUIET = ("device=cpu", "progress=false", "eval.every=0", "checkpoint.every=0", "eval.episodes=2")
SMALL = (*QUIET, "env.id=skill_probes:Line", "jobs=1", "env.num_envs=4")
BRIEF = (*SMALL, "frames=16", "compile=false")
ONE_UPDATE = {"rollout_steps": 4, "epochs": 1, "batch_size": 16, "model": {"hidden": [8]}}
HOLD = Maintain("x", "goal")


@pytest.fixture
def no_pictures():
    with mock.patch.object(curves, "save"), mock.patch.object(drawing, "_save"):
        yield


def layered(left=HOLD, pid=0.5):
    """A selector over a learned skill, and over a learned planner with its PID."""
    parts = {
        "left": Learned(left, scenarios=["left"], settings={"model.memory": "gru"}),
        "plan": Learned(Teacher(HOLD, action=[0, 5])),
        "pid": PID("x", "plan", pid, ki=0.1),
        "right": skills.SkillGroup(["plan", "pid"]),
        "choice": Learned(skills.Approach("x", 1).then(HOLD)),
        "top": skills.Selector(["left", "right"], "choice"),
    }
    perceptors, scenarios = {"speed": skills.Change("x")}, {"left": {"goal": -2}}
    return Agent(parts, probes.LINE, perceptors, scenarios, HOLD, ONE_UPDATE)


def retrained(agent):
    before = {p.parent.name: p.stat().st_mtime_ns for p in Path().glob("a/skills/*/result.json")}
    skills.train(agent, "resume=a")
    files = Path().glob("a/skills/*/result.json")
    return {p.parent.name for p in files if p.stat().st_mtime_ns != before[p.parent.name]}


def test_a_programmed_agent_is_evaluated_traced_and_drawn():
    parts = {"go": Programmed(probes.forward), "stay": PID("x", "goal", 1)}
    parts["top"] = skills.Sequence(["go", "stay"], {"go": skills.Maximize("x", 2)})
    goal = HOLD & skills.Avoid("x", above=4)
    agent = Agent(parts, probes.LINE, scenarios={"far": {"goal": 5}}, goal=goal)
    result = skills.train(agent, *BRIEF, "eval.episodes=5")
    task, far = (result.summary["scenarios"][name] for name in ("task", "far"))
    assert (result.eval_return, result.frames, far["eval_return"]) == (-3, 0, -10)
    assert [(s["success_rate"], s["failure_rate"]) for s in (task, far)] == [(1, 0), (0, 1)]
    assert task["skills"] == pytest.approx({"go": 1 / 3, "stay": 2 / 3})
    assert task["sensors"]["x"] == pytest.approx(
        {"mean": 2.5, "min": 1, "max": 3, "rms": (41 / 6) ** 0.5}
    )
    trace = pd.read_csv(result.dir / "scenarios/task.csv").query("episode == 4")
    assert trace["sensor/x"].tolist() == [0, 1, 2, 3, 3, 3, 3]
    assert trace.skill.dropna().tolist() == ["go"] * 2 + ["stay"] * 4
    for name in ("agent", "curve", "scenarios/task", "scenarios/far"):
        assert (result.dir / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert tx.evaluate(result.dir, "env.scenario.goal=5")["eval_return"] == -10


@pytest.mark.usefixtures("no_pictures")
def test_an_agent_that_arrives_has_succeeded_though_the_episode_goes_on():
    parts, scenarios = {"go": Programmed(probes.forward)}, {"behind": {"goal": -1}}
    agent = Agent(parts, probes.LINE, scenarios=scenarios, goal=skills.Approach("x", "goal"))
    figures = skills.train(agent, *BRIEF).summary["scenarios"]
    assert [figures[name]["success_rate"] for name in ("task", "behind")] == [1, 0]


@pytest.mark.usefixtures("no_pictures")
def test_a_skill_learns_from_a_goal_through_its_lessons():
    settings = {"rollout_steps": 12, "batch_size": 96, "epochs": 4, "optim.lr": 1e-2, "gamma": 0.8}
    settings["env.curriculum.episodes"] = 16
    reach = Learned(skills.Approach("x", "goal", 0.6), lessons=["near"], settings=settings)
    agent = Agent({"reach": reach}, probes.LINE, scenarios={"near": {"goal": 1}})
    result = skills.train(agent, *SMALL, "env.num_envs=16", "frames=2500", "compile=trace")
    own = tx.Result.read(result.dir / "skills/reach")
    assert own.metrics.lessons_passed.iloc[[0, -1]].tolist() == [0, 1]
    assert own.summary["eval_length"] == 3  # At the full speed of one a step.
    assert tx.evaluate(own.dir)["eval_return"] == own.eval_return


@pytest.mark.usefixtures("no_pictures")
def test_only_a_changed_skill_and_those_above_it_retrain_and_the_whole_loads_and_exports():
    skills.train(layered(), *BRIEF, "out=a")
    assert retrained(layered(pid=0.6)) == {"plan", "choice"}
    assert {path.name for path in Path("a/outdated").iterdir()} == {"plan-1", "choice-1"}

    changed = compose("skills", "resume=a", "agent.skills.pid={kp:2}").agent.skills.pid
    assert changed == {"_target_": "PID", "sensor": "x", "target": "plan", "kp": 2, "ki": 0.1}

    agent, session = tx.load("a"), onnxruntime.InferenceSession(tx.export("a"))
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    for _, row in pd.read_csv("a/scenarios/task.csv").head(6).iterrows():
        seen = np.float32([row["sensor/x"], row["sensor/goal"]])
        action, memory = session.run(None, {"observation": seen[None], "memory": memory})
        assert [*agent.act(seen), *action[0]] == pytest.approx([row.action] * 2, abs=1e-5)


@pytest.mark.usefixtures("no_pictures")
def test_a_stopped_agent_goes_on_to_the_same_weights():
    def signalling(classroom, actions, step=Classroom.step):
        if not sent and Path("b/skills").exists():
            signal.raise_signal(signal.SIGINT)
            sent.append(True)
        return step(classroom, actions)

    parts = {"plan": Learned(Teacher(skills.Approach("x", "goal"), action=[0, 5]))}
    parts |= {"pid": PID("x", "plan", 0.5, ki=0.1), "top": skills.SkillGroup(["plan", "pid"])}
    agent, sent = Agent(parts, probes.LINE, {"v": skills.Change("x")}, settings=ONE_UPDATE), []
    overrides = (*BRIEF, "frames=48", "env.scenario.goal={between:[1,4]}")
    skills.train(agent, *overrides, "out=a")
    stop = pytest.raises(Interrupted, match=r"Go on with resume=\S*/b$")
    with mock.patch.object(Classroom, "step", signalling), stop:
        skills.train(agent, *overrides, "out=b")
    assert [path.name for path in Path("b/skills/plan/checkpoints").iterdir()] == ["16.pt"]
    tx.train("skills", "resume=b")
    torch.testing.assert_close(*(checkpoints.open_run(run)["agent"]["weights"] for run in "ab"))


def test_a_change_in_code_or_in_what_it_calls_shows_in_its_fingerprint():
    def of(limit, sign, comment=""):
        code = f"LIMIT = {limit}\ndef inner(x): return {sign}x\n{comment}\n"
        code += "class Own:\n  def reward(self, x): return [inner(y) < LIMIT for y in x]"
        exec(code, names := {"__name__": "own"})
        return fingerprint(names["Own"])

    assert of(1, "-") == of(1, "-", "# a note\n")
    assert of(2, "-") != of(1, "-") != of(1, "+")


@pytest.mark.parametrize(
    "code",
    [
        "class Own:\n  _LIMIT = {}",
        "class Own:\n  @classmethod\n  def limit(cls): return {}",
        "import types\nPLANT = types.SimpleNamespace(limit={})\ndef Own(): return PLANT.limit",
        "import dataclasses\nPLANT = dataclasses.make_dataclass('Plant', ['limit'])({})\n"
        "def Own(): return PLANT.limit",
    ],
)
def test_a_constant_shows_in_a_fingerprint_wherever_it_is_kept(code):
    def of(limit):
        exec(code.format(limit), names := {"__name__": "own"})
        return fingerprint(names["Own"])

    assert of(1) == of(1) != of(2)


@pytest.mark.usefixtures("no_pictures")
def test_export_names_the_part_that_is_no_tensor_function():
    agent = Agent({"manual": Programmed(probes.by_hand, batched=False)}, probes.LINE)
    result = skills.train(agent, *BRIEF)
    assert tx.load(result.dir).act(np.float32([0, 1])) == [1]
    with pytest.raises(tx.UsageError, match=r"cannot be one ONNX file.* in skill 'manual'"):
        tx.export(result.dir)


@pytest.mark.usefixtures("no_pictures")
def test_a_yaml_agent_trains_with_another_recipe_under_masks():
    Path("agent").mkdir()
    Path("agent/mine.yaml").write_text(
        "skills:\n  walk:\n    _target_: Learned\n    recipe: dqn\n"
        "    teacher: {_target_: skill_probes.NeverStill}\n"
        "    settings: {warmup_frames: 8, batch_size: 8}\n"
    )
    result = tx.train(
        "skills", "agent=mine", *BRIEF, "env.id=skill_probes:Corridor", config_dir="."
    )
    assert set(pd.read_csv(result.dir / "scenarios/task.csv").action.dropna()) <= {0, 2}
    assert tx.Result.read(result.dir / "skills/walk").summary["recipe"] == "dqn"


@pytest.mark.usefixtures("no_pictures")
def test_a_coordinated_set_trains_unlike_groups_that_come_and_go():
    pytest.importorskip("mpe2")
    teachers = {"adversary": skills.Maximize("x"), "agent": skills.Minimize("own")}
    team = skills.CoordinatedSet(teachers, skills.Coach(0.5), settings=ONE_UPDATE)
    agent = Agent({"tag": team}, {"x": 2, "agent/own": 3})
    env = ("env=pettingzoo", "env.id=mpe2.simple_tag_v4", "env.max_steps=3")
    result = skills.train(agent, *BRIEF, *env)
    actors = tx.load(result.dir / "skills/tag").policy.actors
    assert [actor.group.observation_space.shape for actor in actors] == [(1,), (2,)]
    assert not any(actor.model["share_params"] for actor in actors)
    assert tx.evaluate(result.dir)["eval_return"] == pytest.approx(result.eval_return)


@pytest.mark.usefixtures("no_pictures")
def test_a_key_that_a_release_adds_retrains_nothing_until_it_is_set():
    def older(cfg):
        del cfg["target_kl"], cfg.env.kwargs.env.curriculum["episodes"]
        return cfg

    def older_version(course, below, version=Course.version):
        return version(course, below, older(OmegaConf.create(from_config(course.cfg))))

    with mock.patch.object(Course, "version", older_version):
        skills.train(layered(), *BRIEF, "out=a")
    for run in Path("a/skills").iterdir():
        folder.write_config(run, older(saved_config(run)))
    assert retrained(layered()) == set()
    tx.train("skills", "resume=a", "agent.skills.choice.settings.target_kl=0.1")
    assert [path.name for path in Path("a/outdated").iterdir()] == ["choice-1"]


@pytest.mark.slow
def test_nothing_retrains_without_a_change_and_more_frames_go_on():
    skills.train(layered(), *BRIEF, "out=a")
    assert retrained(layered()) == set()
    assert retrained(layered(left=Maintain("x", 1))) == {"left", "choice"}
    tx.train("skills", "resume=a", "agent.skills.plan.settings.frames=32")
    assert tx.Result.read("a/skills/plan").frames == 32
    kept = {path.name for path in Path("a/outdated").iterdir()}
    assert kept == {"left-1", "choice-1", "choice-2"}


@pytest.mark.slow
@pytest.mark.parametrize("place", ["jobs=2", "on_ray=true"])
def test_skills_trained_side_by_side_equal_those_trained_in_turn(place):
    runs = [skills.train(layered(), *BRIEF, *more).dir for more in ((), (place,))]
    torch.testing.assert_close(*(checkpoints.open_run(run)["agent"]["weights"] for run in runs))


@pytest.mark.slow
def test_the_population_learns_to_reach_its_spots():
    assert tx.train("skills", "agent=navigation", *QUIET[:-1]).summary["success_rate"] > 0.5


@pytest.mark.slow
def test_the_reactor_notebook_compares_four_agents():
    notebook = json.loads((ROOT / "notebooks/reactor.ipynb").read_text(encoding="utf-8"))
    first, *others = (cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    exec("".join(first["source"]), names := {})
    names["frames"] = 9_000
    for cell in others:
        exec("".join(cell["source"]), names)
    assert names["table"].shape == (4, 2)
    assert names["table"].loc["PID"].tolist() == pytest.approx([0.78, 0], abs=0.05)
