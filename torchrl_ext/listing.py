"""`torchrl-ext list`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

from torchrl_ext import registry
from torchrl_ext.errors import UsageError

_GROUPS = ("preset", "env", "task", "model", "collector", "buffer", "logger")


def describe(suite: str | None, config_dir: str | None, imports: Iterable[str]) -> str:
    registry.import_modules(imports)
    if suite is not None:
        return "\n".join(_envs_of(suite))
    if config_dir and not Path(config_dir).is_dir():
        raise UsageError(f"The config folder {config_dir} does not exist.")
    folders = [resources.files("torchrl_ext.configs"), *([Path(config_dir)] if config_dir else [])]
    recipes = _configs(folders)
    del recipes["base"]
    width = max(map(len, recipes)) + 2
    lines = ["Recipes:", *(f"  {name:<{width}}{summary}" for name, summary in recipes.items()), ""]
    choices = {f"{group}=": list(_configs(f / group for f in folders)) for group in _GROUPS}
    choices["model.id="] = [*registry.models.names(), "module:Class"]
    choices["env.id="] = [*registry.envs.names(), "module:factory", "an id from `list SUITE`"]
    choices["task.id="] = [*registry.tasks.names(), "module:factory"]
    for key, names in choices.items():
        lines += textwrap.wrap(f"{key:<16}{', '.join(names)}", 100, subsequent_indent=" " * 16)
    return "\n".join(lines)


def _configs(folders: Iterable[Any]) -> dict[str, str]:
    """Each config's name, with the comment on its first line."""
    found = {}
    for file in (file for folder in folders if folder.is_dir() for file in folder.iterdir()):
        if file.name.endswith(".yaml"):
            first = file.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
            found[file.name.removesuffix(".yaml")] = first[1:].strip() if first[:1] == "#" else ""
    return dict(sorted(found.items()))


def _envs_of(suite: str) -> list[str]:
    if suite != "gym":
        return sorted(registry.import_suite(suite).ids())
    import gymnasium  # Its adapter would import torch.

    return sorted(gymnasium.registry)
