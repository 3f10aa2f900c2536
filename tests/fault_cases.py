"""One tiny recipe of each family, on a schedule that all of them share."""

from collections.abc import Callable
from dataclasses import dataclass

import model_probes
from offline_cases import on_match
from run_tools import PPO, QUIET, SAC

_MATCH, _CONTINUOUS = "env.id=probes:Match", "env.kwargs.continuous=true"
_REPLAY = (*SAC[1:], "updates_per_frame=0.125")
_PLANNER = (
    "agent=null",
    "agent.sensors={x: 0, goal: 1}",
    "agent.skills.plan={_target_: Learned, teacher: {_target_: Teacher, action: [0, 5], "
    "goal: {_target_: Maintain, sensor: x, target: goal}}}",
    "agent.skills.pid={_target_: PID, sensor: x, target: plan, kp: 0.5, ki: 0.1}",
    "agent.skills.top={_target_: SkillGroup, skills: [plan, pid]}",
    "agent.settings={rollout_steps: 4, epochs: 1, batch_size: 8, model: {hidden: [8]}}",
)
_LANGUAGE = ("device=cpu", "progress=false", "eval.episodes=2", "generation.max_new_tokens=2")


class Judge:
    """A language task whose scores are seldom tied, so that each round has a gradient."""

    def score(self, problem, reply):
        return sum(map(ord, reply)) % 7 / 7


def judged():
    from torchrl_ext.llm.tasks import Task

    return Task(map(str, range(20)), Judge().score)


def _with_tiny_model():
    from llm_tools import tiny_model

    return f"model.id={tiny_model()}", "task.id=fault_cases:judged"


@dataclass(frozen=True)
class Family:
    """A run logs 8 rows, a `unit` of frames apart. Every 2nd is saved and every 4th evaluated."""

    settings: tuple[str, ...]
    step: str = "probes.Match.step"
    """Where its env can be made to fail."""
    unit: int = 32
    inner: str = "."
    """The folder of the run that trains, within the recipe's."""
    is_exact: bool = True
    """Whether it is deterministic and can save its env mid-episode."""
    trains_in_env: bool = True
    limits: tuple[str, ...] = ("env.timeout",)
    first_row: int = 1
    prepare: Callable[[], tuple[str, ...]] = tuple
    """Writes the files that it needs, and gives the overrides that name them."""
    imports: tuple[str, ...] = ()

    @property
    def recipe(self):
        return self.settings[0]

    def overrides(self):
        every = {"frames": 8, "log_every": 1, "checkpoint.every": 2, "eval.every": 4}
        schedule = [f"{key}={units * self.unit}" for key, units in every.items()]
        return (*self.prepare(), *self.settings[1:], *schedule, "compile=false", "threads=1")


FAMILIES = {
    "on-policy": Family((*PPO, _MATCH, "epochs=1")),
    "env workers": Family((*PPO, _MATCH, "epochs=1", "env.workers=2")),
    "off-policy": Family(("sac", *_REPLAY, _MATCH, _CONTINUOUS, "warmup_frames=10"), unit=8),
    "multi-agent": Family(
        ("mappo", *PPO[1:], "epochs=1", "env=vmas", "env.id=balance", "rollout_steps=2"),
        "torchrl_ext.envs.vmas.VmasSimulator.step",
        unit=4,
    ),
    "actors": Family(
        ("apex", *_REPLAY, _MATCH, "env.num_envs=2", "rollout_steps=16", "buffer.size=100"),
        is_exact=False,
        limits=("env.timeout", "collector.timeout"),
    ),
    "offline": Family(
        ("iql", *QUIET), unit=2, trains_in_env=False, prepare=lambda: on_match("iql")[1:]
    ),
    "model-based": Family(
        (*model_probes.TINY, *_REPLAY, _MATCH, "warmup_frames=10", "batch_size=12"), unit=8
    ),
    "skills": Family(
        ("skills", *QUIET, *_PLANNER, "env.id=skill_probes:Line", "env.num_envs=2", "jobs=1"),
        "skill_probes.Line.step",
        unit=8,
        inner="skills/plan",
    ),
    "bandit": Family(
        ("bandit", *QUIET, "model.hidden=[8]", "warmup_frames=16", "batch_size=8"),
        "torchrl_ext.envs.bandit.Bandit.step",
        unit=16,
    ),
    "language": Family(
        ("grpo", *_LANGUAGE, "prompts_per_round=1", "group_size=4"),
        "fault_cases.Judge.score",
        unit=4,
        limits=("task.timeout",),
        first_row=0,
        prepare=_with_tiny_model,
        imports=(
            "transformers.models.llama.modeling_llama",
            "transformers.tokenization_utils_fast",
        ),
    ),
}
