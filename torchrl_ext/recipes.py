"""Recipes: a function that builds an algorithm, and the ways to start it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from torchrl_ext import registry
from torchrl_ext.config import compose, wandb_agent
from torchrl_ext.config.loader import ConfigDirs, folders_of
from torchrl_ext.errors import UsageError

if TYPE_CHECKING:
    from torchrl_ext.training.base_run import BaseRun
    from torchrl_ext.training.loop import OnEvaluation
    from torchrl_ext.training.result import Result

Function = Callable[..., Any]


class Recipe:
    def __init__(
        self,
        name: str,
        function: Function,
        starts_runs: bool = False,
        run: type[BaseRun] | None = None,
    ) -> None:
        self._run = run
        self.name, self.function, self._starts_runs = name, function, starts_runs
        self.__doc__ = function.__doc__ or function.__globals__.get("__doc__")
        # A user's own recipe has a `script` name and may have its config beside its file.
        self.script: str | None = None
        self.config_dir: Path | None = None
        file = Path(inspect.getfile(function)).resolve()
        if file.parent != Path(str(resources.files("torchrl_ext.sota"))).resolve():
            is_program = function.__module__ == "__main__" and "__file__" in function.__globals__
            self.script = file.stem if is_program else function.__module__
            self.config_dir = file.parent if file.with_name(f"{name}.yaml").exists() else None

    def __call__(self, cfg: DictConfig, on_evaluation: OnEvaluation | None = None) -> Result:
        from torchrl_ext.envs.watchdog import watching
        from torchrl_ext.training import Run
        from torchrl_ext.training.result import finished

        section = "env" if "env" in cfg else "task"
        with watching(cfg[section].timeout, section):
            if self._starts_runs:
                return self.function(cfg)
            return finished(cfg) or (self._run or Run).execute(self.function, cfg, on_evaluation)


def train(
    recipe: str | Path | Recipe, *overrides: str, config_dir: Path | str | None = None
) -> Result:
    """Run a recipe with Hydra overrides, as in `train("sac", "env.id=Pendulum-v1")`."""
    target = Target.of(recipe, config_dir)
    return target.start(target.configure(*overrides))


@dataclass(frozen=True)
class Target:
    """A config to run through the user's `own` recipe, or else through the script that it names."""

    name: str
    own: Recipe | None
    config_dir: ConfigDirs

    @classmethod
    def of(
        cls, recipe: str | Path | Recipe, config_dir: Path | str | None, name: str | None = None
    ) -> Target:
        if not isinstance(recipe, Recipe):
            file = Path(recipe).expanduser()
            if file.suffix == ".yaml" and file.is_file():
                return cls(file.stem, None, (file.parent.absolute(), *folders_of(config_dir)))
            return cls(str(recipe).removesuffix(".yaml"), None, config_dir)
        own = recipe if recipe.script else None
        return cls(name or recipe.name, own, config_dir or recipe.config_dir)

    def configure(self, *overrides: str) -> DictConfig:
        script = self.own.script if self.own else None
        overrides += tuple(wandb_agent.overrides())
        return compose(self.name, *overrides, config_dir=self.config_dir, script=script)

    def start(self, cfg: DictConfig, on_evaluation: OnEvaluation | None = None) -> Result:
        return self.recipe_for(cfg)(cfg, on_evaluation)

    def recipe_for(self, cfg: DictConfig) -> Recipe:
        folders = map(str, folders_of(self.config_dir or Path()))
        sys.path += [folder for folder in folders if folder not in sys.path]
        if self.own:
            return self.own
        module = registry.import_module(cfg.script)
        found = [value for value in vars(module).values() if isinstance(value, Recipe)]
        found = [each for each in found if each.function.__module__ == module.__name__] or found
        if len(found) != 1:
            raise UsageError(f"script={cfg.script} must define one @recipe, not {len(found)}.")
        return found[0]
