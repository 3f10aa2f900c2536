"""Each learned skill as the config of an ordinary run, and a version that says if it is stale."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from torchrl_ext.config import compose
from torchrl_ext.config import overrides as typed
from torchrl_ext.config.keys import CIRCUMSTANCES, is_within, settings
from torchrl_ext.config.loader import Loader, recipe_names
from torchrl_ext.errors import UsageError
from torchrl_ext.plain_data import from_config
from torchrl_ext.recipes import Target
from torchrl_ext.seeding import derive_seed
from torchrl_ext.skills.agent import TASK, Agent, Route
from torchrl_ext.skills.fingerprints import fingerprint, own_code
from torchrl_ext.skills.learned import Learned
from torchrl_ext.skills.parts import blaming, described

_INCIDENTAL = (*(k for k in CIRCUMSTANCES if k not in typed.FOLDER_KEYS), "eval")
_HANDED_DOWN = (*_INCIDENTAL, "frames", "collector", "env.num_envs", "env.max_steps")
_UNVERSIONED = (*_INCIDENTAL, *typed.FOLDER_KEYS, "frames", "env.kwargs", "collector.timeout")
_UNVERSIONED_OF_ENV = ("num_envs", "workers", "timeout")
_PER_SKILL = ("gamma", "model", "optim", "normalize", "start_from", "env.curriculum", "env.state")
_UNSERVED = ("groups", "self_play", "env.transforms", "env.clip_rewards", "env.end_on_life_loss")
_OWN_ENV_KEYS = ("env.num_envs", "env.max_steps", "env.state", "env.curriculum")


def _among(key: str, parents: tuple[str, ...]) -> bool:
    return any(is_within(key, parent) for parent in parents)


def refuse_unread(cfg: DictConfig) -> None:
    """The recipes of the skills have defaults of their own for these keys."""
    defaults = settings(Loader().load("base"))
    for key, value in settings(cfg).items():
        if _among(key, _PER_SKILL) and value != defaults[key]:
            raise UsageError(
                f"Set {key} for all skills as agent.settings.{key}, or for one under its settings."
            )
        if _among(key, _UNSERVED) and value != defaults[key]:
            raise UsageError(f"Skills do not take {key}. Use a perceptor, a teacher or a wrapper.")


def scenario_of(cfg: DictConfig, agent: Agent, *names: str) -> dict[str, Any]:
    """`env.scenario`, with one of the named scenarios over it in each episode."""
    options = [agent.scenarios[name] for name in names]

    def over(base: dict[str, Any]) -> dict[str, Any]:
        if "one_of" in base:
            return base | {"one_of": list(map(over, base["one_of"]))}
        return base | (options[0] if len(options) == 1 else {"one_of": options})

    return over(from_config(cfg.env)["scenario"])


class Course:
    """`cfg` trains the skill at the end of `route`, through `target`."""

    def __init__(self, whole: DictConfig, agent: Agent, route: Route) -> None:
        self._agent, self._route, skill = agent, route, route.pupil
        self.pupil, self.name, self.needs = skill, skill.name, route.needs
        self.target = target = Target.of(skill.recipe, None)
        with blaming(f"skill '{self.name}'"):
            lines = self._overrides(whole, skill)
            self.cfg = cfg = compose(target.name, *lines, config_dir=target.config_dir)
            if cfg.script == whole.script or "dataset" in cfg or cfg.env.transforms:
                raise UsageError(f"It needs a recipe that learns in a plain env, not {cfg.recipe}.")
        env = from_config(whole.env) | {"state": cfg.env.state, "max_steps": cfg.env.max_steps}
        cfg.env.kwargs = {}
        cfg.env.merge_with({"suite": "gym", "groups": {}, "continuous_actions": None, "workers": 0})
        cfg.env.id = "torchrl_ext.skills.classroom:Classroom"
        cfg.env.scenario = scenario_of(whole, agent, *skill.scenarios or [TASK])
        cfg.env.curriculum.lessons = [agent.scenarios[name] for name in skill.lessons]
        self._env = {key: value for key, value in env.items() if key != "scenario"}
        self.prepare({}, compile=False)

    def _overrides(self, whole: DictConfig, skill: Learned) -> list[str]:
        own = [*settings(self._agent.config["settings"]).items(), *settings(skill.settings).items()]
        for key, _ in own:
            is_shared = is_within(key, "env") and not _among(key, _OWN_ENV_KEYS)
            if is_shared or _among(key, (*typed.FOLDER_KEYS, *_UNSERVED, "env.curriculum.lessons")):
                raise UsageError(f"Its settings cannot hold {key}.")
        given = {key: value for key, value in settings(whole).items() if _among(key, _HANDED_DOWN)}
        for key, default in settings(Loader().load("base")).items():
            if is_within(key, "collector") and given[key] == default:  # A recipe may have its own.
                del given[key]
        del given["eval.metric"]  # It scores the whole agent.
        given["seed"] = derive_seed(whole.seed, "skill", skill.name)
        return [f"{key}={typed.spelt(value)}" for key, value in (given | dict(own)).items()]

    def prepare(self, trained: Mapping[str, Path], **options: Any) -> None:
        """Point the run's env at the folders of the skills that it needs."""
        cfg = self.cfg
        cfg.env.kwargs = {
            "skill": self.name,
            "trained": {name: str(folder) for name, folder in trained.items()},
            "compile": cfg.compile,
            "steps": cfg.frames // cfg.env.num_envs,
            **options,
            "env": self._env,
            "agent": self._agent.config,
        }

    def version(self, below: Mapping[str, Any], saved: DictConfig | None = None) -> str:
        """A digest of all that shapes what the skill learns, given the versions `below` it.

        Beside the config of a `saved` run, it leaves out the defaults that are newer than that.
        """
        config, declared = self._agent.config, self._agent.config["skills"]
        own = {key: value for key, value in declared[self.name].items() if key != "settings"}
        parts = [config["sensors"], list(map(list, config["perceptors"].items())), own]
        for skill in (inner for leader in self._route.leaders for inner in leader.walk()):
            is_random = isinstance(skill, Learned)
            parts.append([skill.name, _stand_in(skill) if is_random else declared[skill.name]])
        for skill in self._route.followers:
            parts.append([skill.name, below.get(skill.name) or declared[skill.name]])
        run, env = from_config(self.cfg), self._env
        if saved is not None:
            # Only shipped defaults count. A key that is new in the user's own recipe is a change.
            name = self.cfg.script.rpartition(".")[2]
            defaults = Loader().load(name if name in recipe_names() else "base")
            run = _without_newer(run, saved, defaults)
            env = _without_newer(env, saved.env.kwargs.env, defaults.env)
        learning = {k: v for k, v in settings(run).items() if not _among(k, _UNVERSIONED)}
        env = {key: value for key, value in env.items() if key not in _UNVERSIONED_OF_ENV}
        text = json.dumps(
            [parts, [*map(fingerprint, own_code(parts))], learning, env], sort_keys=True
        )
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def _without_newer(config: Any, saved: Any, defaults: Any) -> Any:
    """Without the keys that `saved` lacks, unless they differ from their `defaults`."""
    if not all(isinstance(each, Mapping) for each in (config, saved, defaults)):
        return config
    return {
        key: _without_newer(value, saved.get(key), defaults.get(key))
        for key, value in config.items()
        if key in saved or key not in defaults or value != defaults[key]
    }


def _stand_in(skill: Any) -> Any:
    """All that shapes the output of a learned skill that acts at random."""
    return described(skill.teacher) if skill.transforms_action else f"in {skill.action_space}"
