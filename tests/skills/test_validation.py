"""Each mistake is named before anything is trained or written."""

from pathlib import Path

import pytest
import skill_probes as probes

import torchrl_ext as tx
from torchrl_ext import skills
from torchrl_ext.config import compose
from torchrl_ext.config.loader import Loader
from torchrl_ext.skills import PID, Learned, Programmed, Selector, Sequence, SkillGroup, Teacher
from torchrl_ext.skills.agent import Route
from torchrl_ext.skills.courses import Course

GO = Programmed(probes.forward)
MISTAKES = {
    "cycle: (a uses b uses a|b uses a uses b)": {
        "a": Sequence(["b", "go"]),
        "b": Sequence(["a", "go"]),
        "go": GO,
    },
    "no skill uses a or b": {"a": GO, "b": GO},
    "Unknown skill 'goo'. Did you mean 'go'": {"a": Sequence(["goo", "b"]), "b": GO, "go": GO},
    "In skill 'a': Unknown sensor 'gaol'. Did you mean 'goal'": {"a": PID("x", "gaol", 1)},
    "Unknown sensor 'y'": {"a": Learned(Teacher(sensors=["y"]))},
    "Unknown scenario 'windy'": {"a": Learned(scenarios=["windy"])},
    r"output is 2 real numbers, and must fit Box": {"a": Programmed(probes.pair)},
    r"acts in Discrete\(3\), and must fit Box": {"a": Learned(Teacher(action=3))},
    "chose 2": {"a": Selector(["b", "c"], "d"), "b": GO, "c": GO, "d": Programmed(probes.third)},
    "c never reads its set-point": {"a": SkillGroup(["b", "c"]), "b": GO, "c": GO},
    "needs action=": {"a": SkillGroup(["b", "c"]), "b": Learned(), "c": PID("x", "b", 1)},
    "Nothing says when b is done": {"a": Sequence(["b", "c"]), "b": GO, "c": GO},
    "scenario 'task': The action holds a NaN": {"a": Programmed(probes.not_a_number)},
    r"reward needs one value.*shape \[7, 7\]": {"a": Learned(probes.Broadcasting())},
    "In skill 'a': This recipe needs a single Discrete action": {"a": Learned(recipe="dqn")},
    "In skill 'a': Unknown key 'epoch'": {"a": Learned(settings={"epoch": 3})},
    "cannot hold env.id": {"a": Learned(settings={"env": {"id": "CartPole-v1"}})},
    "lessons need a teacher with a goal": {"a": Learned(lessons=["task"])},
    "needs a multi-agent env": {"a": skills.Population()},
    "Unknown name in torchrl_ext.skills: 'Pid'. Did you mean 'PID'": {"a": {"_target_": "Pid"}},
    "must subclass a part": {"a": {"_target_": "os.system", "command": "true"}},
    "'pprint:pformat' must be a function whose first parameter is named sensors": {
        "a": {"_target_": "Programmed", "function": "pprint:pformat"}
    },
    "Forgetful sets self.last during a step": {"a": Learned(probes.Forgetful())},
    "batched=False there is no memory": {
        "a": {"_target_": "Programmed", "function": "skill_probes:total", "batched": False}
    },
    "the name 'active' is kept": {"active": GO},
    "Unknown argument in PID: 'gain'": {"a": {"_target_": "PID", "sensor": "x", "gain": 1}},
    "could not find <function": {"a": Programmed(lambda sensors: 0)},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_an_agent_is_named(message):
    with pytest.raises(tx.UsageError, match=message):
        skills.train(skills.Agent(MISTAKES[message], probes.LINE), "env.id=skill_probes:Line")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.sensors.T=5", "In sensor 'T': 5 is not an index into an observation of 5 values"),
        ("agent.scenarios.odd.signal=warm", "In the scenario 'odd': Unknown signal"),
        ("agent.scenarios.odd.T={between:[1]}", "agent.scenarios.odd must be a mapping like"),
        ("agent.sensor.T=0", "Did you mean 'sensors'"),
        ("optim.lr=0.1", "Set optim.lr for all skills as agent.settings.optim.lr"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(override, message):
    with pytest.raises(tx.UsageError, match=message):
        tx.train("skills", "agent=reactor_pid", override)


def test_a_skills_recipe_keeps_its_own_collector():
    agent, cfg = (
        skills.Agent({"a": Learned(recipe="impala")}),
        compose("skills", "collector.workers=3"),
    )
    course = Course(cfg, agent, Route(agent.learned["a"], []))
    assert [course.cfg.collector[key] for key in ("name", "sync", "workers")] == [
        "actors",
        False,
        3,
    ]


def test_every_shipped_agent_can_be_built():
    configs = [compose("skills", f"agent={name}") for name in Loader().options("agent")]
    tops = {skills.Agent.of(tx.plain_data.from_config(cfg)["agent"]).top for cfg in configs}
    assert tops == {"strategy", "control", "pid", "plan_and_hold", "robots"}
