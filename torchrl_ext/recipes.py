"""Recipes: a function that builds an algorithm, and the ways to start it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from torchrl_ext import registry
from torchrl_ext.config import compose
from torchrl_ext.errors import UsageError

if TYPE_CHECKING:
    from torchrl_ext.training import Run
    from torchrl_ext.training.result import Result

Function = Callable[[DictConfig, "Run"], None]


class Recipe:
    def __init__(self, name: str, function: Function) -> None:
        self.name, self.function = name, function
        self.__doc__ = function.__doc__
        # A user's own recipe has a `script` name and may have its config beside its file.
        self.script: str | None = None
        self.config_dir: Path | None = None
        file = Path(inspect.getfile(function)).resolve()
        if file.parent != Path(str(resources.files("torchrl_ext.sota"))).resolve():
            is_program = function.__module__ == "__main__" and "__file__" in function.__globals__
            self.script = file.stem if is_program else function.__module__
            self.config_dir = file.parent if file.with_name(f"{name}.yaml").exists() else None

    def __call__(self, cfg: DictConfig) -> Result:
        from torchrl_ext.training import Run

        return Run.execute(self.function, cfg)

    def main(self) -> None:
        """Run as a Hydra script."""
        from torchrl_ext.launch import launch

        launch(self, sys.argv[1:])


def recipe(name: str) -> Callable[[Function], Recipe]:
    """Make `function(cfg, run)` a recipe whose config is `name`.yaml."""
    return lambda function: Recipe(name, function)


def train(recipe: str | Recipe, *overrides: str, config_dir: Path | str | None = None) -> Result:
    """Run a recipe with Hydra overrides, as in `train("sac", "env.id=Pendulum-v1")`."""
    own = recipe if isinstance(recipe, Recipe) else None
    name = recipe.name if isinstance(recipe, Recipe) else recipe
    return start(configure(name, own, overrides, config_dir), own, config_dir)


def configure(
    name: str, own: Recipe | None, overrides: tuple[str, ...], config_dir: Path | str | None
) -> DictConfig:
    if own is None:
        return compose(name, *overrides, config_dir=config_dir)
    return compose(name, *overrides, config_dir=config_dir or own.config_dir, script=own.script)


def start(cfg: DictConfig, own: Recipe | None, config_dir: Path | str | None) -> Result:
    """Run `cfg` through the user's `own` recipe, or else through the script that it names."""
    if config_dir and str(Path(config_dir).absolute()) not in sys.path:
        sys.path.append(str(Path(config_dir).absolute()))
    if own is not None and own.script:
        return own(cfg)
    found = [v for v in vars(registry.import_module(cfg.script)).values() if isinstance(v, Recipe)]
    if len(found) != 1:
        raise UsageError(f"script={cfg.script} must define one @recipe, not {len(found)}.")
    return found[0](cfg)
