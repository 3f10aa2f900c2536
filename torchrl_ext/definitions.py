"""What a notebook or a script has defined, on its way to another process."""

from __future__ import annotations

import os
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from torchrl_ext import registry
from torchrl_ext.errors import UsageError

_REGISTRIES = ("envs", "models", "tasks")


class Definitions:
    """The envs, models and `__main__` objects that the text of `config` names.

    Unpickling it defines them there too, with this process's folder and import path.
    """

    def __init__(self, *config: object) -> None:
        self._text = " ".join(map(str, config))

    def __reduce__(self) -> tuple[Any, ...]:
        main, words = vars(sys.modules["__main__"]), set(re.findall(r"[\w./-]+", self._text))
        gym_ids = sys.modules["gymnasium"].registry if "gymnasium" in sys.modules else {}
        found = {
            "main": {n: main[n] for n in re.findall(r"__main__[.:](\w+)", self._text) if n in main},
            "gym": {name: gym_ids[name] for name in words & gym_ids.keys()},
            **{kind: getattr(registry, kind).named_in(self._text) for kind in _REGISTRIES},
        }
        return _define, (self._text, str(Path.cwd()), sys.path, packed(found))


def packed(value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"Your env, model or recipe must be sent to other processes, but: {error}. Let it "
            "create that object itself."
        ) from None
    except NameError as error:  # From Python 3.14 on, cloudpickle evaluates annotations.
        raise UsageError(
            f"Your env, model or recipe must be sent to other processes, but in an annotation, "
            f"{error}. Put that annotation in quotes."
        ) from None


def _define(text: str, folder: str, path: list[str], found_bytes: bytes) -> Definitions:
    if Path(folder).is_dir():  # A cluster's node may not have it.
        os.chdir(folder)
    sys.path += [entry for entry in path if entry not in sys.path]
    found = pickle.loads(found_bytes)
    vars(sys.modules["__main__"]).update(found["main"])
    for kind in _REGISTRIES:
        for name, factory in found[kind].items():
            getattr(registry, kind).register(name)(factory)
    if found["gym"]:
        sys.modules["gymnasium"].registry.update(found["gym"])
    return Definitions(text)
