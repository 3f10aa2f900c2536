"""Where Minari datasets lie, and what their metadata says of the env."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from torchrl_ext import registry
from torchrl_ext.errors import UsageError, missing_extra, notify

ENV_KEY = "torchrl_ext_env"
ENV_SETTINGS = ("suite", "id", "kwargs", "max_steps", "scenario")
# These refuse any id but their own. Others take an unknown one for a module, a file or an address.
_CLOSED_SUITES = ("atari", "dm_control", "envpool")
_IMPORT_PATH = re.compile(r'"[A-Za-z_][\w.]*:[A-Za-z_]')
_ID = re.compile(r"(\w[\w-]*/)*\w[\w-]*-v\d+")


def require_minari() -> Any:
    try:
        import minari
    except ImportError:
        raise missing_extra("A Minari dataset", "offline") from None
    return minari


def is_id(source: str | Path) -> bool:
    """Text such as `mujoco/hopper/medium-v0` is an id. With `./` before it, it is a path."""
    return isinstance(source, str) and _ID.fullmatch(source) is not None


def folder_of(dataset_id: str) -> Path:
    require_minari()
    from minari.storage import get_dataset_path

    return get_dataset_path(dataset_id)


def fetched(dataset_id: str) -> Path:
    """The dataset's local folder, downloaded first if need be."""
    minari, folder = require_minari(), folder_of(dataset_id)
    # The mark outlives a download that is cut short, whose files are then fetched again.
    mark = folder_of("") / f".{dataset_id.replace('/', '.')}.downloading"
    if folder.exists() and not mark.exists():
        return folder
    with FileLock(mark.with_suffix(".lock")):
        if mark.exists() or not folder.exists():
            mark.touch()
            try:
                with contextlib.redirect_stdout(sys.stderr):
                    minari.download_dataset(dataset_id, force_download=folder.exists())
            except Exception as error:  # Each kind of remote has errors of its own.
                if not folder.exists():
                    mark.unlink()
                raise UsageError(
                    f"{dataset_id} is not in {folder_of('')}, and Minari could not download it: "
                    f"{str(error).strip().splitlines()[0] if str(error) else repr(error)}"
                ) from None
            mark.unlink()
    return folder


def env_of(name: str, metadata: Mapping[str, Any]) -> dict[str, Any] | None:
    """The env's settings, unless making it would import or call something that the file names."""
    if ENV_KEY in metadata:
        saved, wrappers = metadata[ENV_KEY], None
        env = {key: saved[key] for key in ENV_SETTINGS if key in saved}
    elif text := metadata.get("eval_env_spec") or metadata.get("env_spec"):
        spec = json.loads(text)
        wrappers = spec.get("additional_wrappers")
        kwargs = {k: v for k, v in (spec.get("kwargs") or {}).items() if k != "render_mode"}
        limit = spec.get("max_episode_steps")
        env = {"suite": "gym", "id": spec["id"], "kwargs": kwargs, "max_steps": limit}
    else:
        return None
    if wrappers:
        reason = f"it was wrapped in {', '.join(wrapper['name'] for wrapper in wrappers)}"
    elif not re.fullmatch(r"[\w/-]+", env["id"]) or _IMPORT_PATH.search(json.dumps(env)):
        reason = "a file may not name code to run"
    elif "${" in json.dumps(env):
        reason = "its settings hold an interpolation"
    elif not _is_known(env["suite"], env["id"]):
        reason = "no imported module registers it"
    else:
        return env
    notify(f"{name} comes from the env {env['id']!r}, which only you can name, as {reason}.")
    return None


def _is_known(suite: str, env_id: str) -> bool:
    if env_id in registry.envs.names() or suite in _CLOSED_SUITES:
        return True
    return suite in ("gym", "bandit") and env_id in registry.import_suite(suite).ids()
