"""Save a PettingZoo env mid-episode as plain data, where that is safe.

Games keep their state in objects that refer to one another: a board, a world, the order of turns.
Each list, dict, object and array is therefore saved once, as a node, and referred to by `[index]`.
"""

from __future__ import annotations

import copy
from typing import Any

import gymnasium
import numpy as np

from torchrl_ext.envs.games import Game
from torchrl_ext.envs.gym_state import LARGEST_STATE_BYTES, attributes_of, has_views
from torchrl_ext.plain_data import size_if_plain

Node = tuple[str, Any]
_SCALARS = (type(None), bool, int, float, str, bytes)
_FOR_DRAWING = ("screen", "game_font", "font", "clock")


class GameStates:
    """Restores only objects of the classes that `game` holds now, so a file cannot name others."""

    def __init__(self, game: Game) -> None:
        self._classes = _Graph(game).classes

    def save(self, game: Game) -> list[Node] | None:
        graph = _Graph(game)
        is_known = graph.classes.keys() <= self._classes.keys()
        arrays = dict(enumerate(graph.objects))
        if graph.size > LARGEST_STATE_BYTES or not is_known or has_views(arrays):
            return None
        return copy.deepcopy(graph.nodes)

    def restore(self, game: Game, nodes: list[Node]) -> None:
        objects = _layers(game)
        nodes = copy.deepcopy(nodes)
        objects += [self._blank(*node) for node in nodes[len(objects) :]]

        def decode(saved: Any) -> Any:
            if type(saved) is tuple:
                return tuple(map(decode, saved))
            return objects[saved[0]] if type(saved) is list else saved

        for target, (kind, content) in zip(objects, nodes, strict=True):
            if kind == "own":
                target.load_state_dict(content)
            elif kind == "list":
                target.extend(decode(content))
            elif kind in ("dict", "set"):
                target.update(decode(content))
            elif kind != "value":
                vars(target).update(decode(content))

    def _blank(self, kind: str, content: Any) -> Any:
        if kind in self._classes:
            return object.__new__(self._classes[kind])
        return {"list": [], "dict": {}, "set": set(), "value": content}[kind]


class _Graph:
    """All that a game holds. Its `size` is infinite if some of that is not plain."""

    def __init__(self, game: Game) -> None:
        self.objects = _layers(game)
        self.nodes: list[Node] = []
        self.classes: dict[str, type] = {}
        self.size = 0.0
        self._index = {id(layer): index for index, layer in enumerate(self.objects)}
        layers = len(self.objects)
        for index, value in enumerate(self.objects):  # Encoding appends what it meets.
            if self.size > LARGEST_STATE_BYTES:
                break
            self.nodes.append(self._layer(value) if index < layers else self._node(value))

    def _layer(self, layer: Any) -> Node:
        if hasattr(type(layer), "state_dict"):
            return "own", layer.state_dict()
        kept = (item for item in attributes_of(layer).items() if not _is_constant(*item))
        return "layer", self._encode(tuple(kept))

    def _node(self, value: Any) -> Node:
        kind = type(value)
        if kind in (list, set, dict):
            return kind.__name__, self._encode(tuple(value.items() if kind is dict else value))
        if _is_only_attributes(value):
            name = f"{kind.__module__}.{kind.__qualname__}"
            self.classes[name] = kind
            return name, self._encode(tuple(vars(value).items()))
        size = size_if_plain(value)
        self.size += np.inf if size is None else size
        return "value", value

    def _encode(self, value: Any) -> Any:
        self.size += 8
        if type(value) in _SCALARS or isinstance(value, np.number | np.bool_):
            return value
        if type(value) is tuple:
            return tuple(map(self._encode, value))
        if id(value) not in self._index:
            self._index[id(value)] = len(self.objects)
            self.objects.append(value)
        return [self._index[id(value)]]


def _layers(game: Game) -> list[Any]:
    """The game, each wrapper and the env. These are restored in place."""
    layers: list[Any] = [game]
    while len(layers) == 1 or layers[-1] is not game.env.unwrapped:
        held = vars(layers[-1])
        if (inner := held.get("env", held.get("aec_env"))) is None:
            break
        layers.append(inner)
    return layers


def _is_constant(name: str, value: Any) -> bool:
    if type(value) is dict and value:
        return all(isinstance(part, gymnasium.Space) for part in value.values())
    return name in _FOR_DRAWING and type(value).__module__.startswith("pygame")


def _is_only_attributes(value: Any) -> bool:
    """Classes from compiled extensions, and those with slots, hold more than `vars` shows."""
    kind = type(value)
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not has_slots
