"""What a served env does for each request. Each session has copies of its own."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrl_ext.envs import EnvMaker, Simulator, wire
from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.http_messages import MessageError
from torchrl_ext.envs.rendering import with_render_mode
from torchrl_ext.envs.spaces import Arrays, fitted
from torchrl_ext.plain_data import from_config
from torchrl_ext.seeding import random_state, seed_everything, set_random_state

MOST_COPIES, MOST_SESSIONS = 16_384, 256
_IDLE_SECONDS = 3600

Body = Mapping[str, Any]


def _require(condition: object, message: str) -> None:
    if not condition:
        raise MessageError(400, message)


def _is_count(value: Any, low: int, high: int = 2**63 - 1) -> bool:
    return type(value) is int and low <= value <= high


class Session:
    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self.last_used = simulator, time.monotonic()
        self.random = random_state()
        self._actions = wire.action_fields(simulator.groups)
        self._leaves = {g.key(*k): leaf for g in simulator.groups for k, leaf in g.actions.items()}
        self._has_begun = False

    def reset(self, body: Body) -> Body:
        count, seed = self.simulator.copies, body.get("seed")
        copies: Any = body.get("copies")
        scenarios: Any = body.get("scenarios")
        _require(
            isinstance(copies, list)
            and copies
            and all(_is_count(copy, 0, count - 1) for copy in copies)
            and copies == sorted(set(copies)),
            f"copies must be a rising list of numbers from 0 to {count - 1}.",
        )
        _require(self._has_begun or len(copies) == count, "The first reset is of all copies.")
        _require(seed is None or _is_count(seed, 0), "seed must be null or a whole number.")
        if scenarios is not None:
            is_list = isinstance(scenarios, list) and len(scenarios) == len(copies)
            is_valid = is_list and all(isinstance(each, dict) for each in scenarios)
            _require(is_valid, "scenarios must hold one object for each of copies.")
        self.simulator.trains = bool(body.get("trains"))
        if seed is not None:
            seed_everything(seed)
            self.simulator.seed(seed)
        if scenarios is not None:
            self.simulator.set_scenario(np.array(copies), scenarios)
        arrays = self.simulator.reset(np.array(copies))
        self._has_begun = True
        return _written(arrays)

    def step(self, body: Body) -> Body:
        _require(self._has_begun, "Reset the session first.")
        try:
            actions = wire.read_arrays(body, self._actions, self.simulator.copies)
        except ValueError as error:
            raise MessageError(400, f"This is no step: {error}.") from None
        for key, action in actions.items():
            if action.dtype.kind == "f":
                _require(np.isfinite(action).all(), f"{'/'.join(key)} must be finite.")
                actions[key] = fitted(action, self._leaves[key]).astype(action.dtype, copy=False)
        after = self.simulator.step(actions)
        finished = np.flatnonzero(after[TERMINATED] | after[TRUNCATED])
        if body.get("then_reset") and len(finished):
            return {**_written(after), "then_reset": _written(self.simulator.reset(finished))}
        return _written(after)

    def render(self, body: Body) -> Body:
        _require(self._has_begun, "Reset the session first.")
        pixels, rate = self.simulator.render()
        height, width, _ = pixels.shape
        return {"height": height, "width": width, "fps": float(rate), "pixels": wire.packed(pixels)}


def _written(arrays: Arrays) -> Body:
    return {"/".join(key): wire.packed(array) for key, array in arrays.items()}


class Sessions:
    """For one request at a time. A client chooses options, but never what code or `kwargs`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config: dict[str, Any] = from_config(config)
        self._sessions: dict[str, Session] = {}
        self._current: Session | None = None

    def open(self, body: Body) -> Body:
        copies: Any = body.get("copies")
        limit, continuous = body.get("max_steps"), body.get("continuous_actions")
        _require(_is_count(copies, 1, MOST_COPIES), f"copies must be from 1 to {MOST_COPIES}.")
        _require(limit is None or _is_count(limit, 1), "max_steps must be null or above 0.")
        _require(isinstance(continuous, bool | None), "continuous_actions must be null or a flag.")
        for name, session in list(self._sessions.items()):
            if time.monotonic() - session.last_used > _IDLE_SECONDS:  # Its trainer was killed.
                self.close(name)
        held = sum(session.simulator.copies for session in self._sessions.values())
        if len(self._sessions) >= MOST_SESSIONS or held + copies > 4 * MOST_COPIES:
            raise MessageError(429, "This server holds as many sessions and copies as it may.")
        config: Any = dict(self._config, max_steps=limit, state=bool(body.get("state")))
        config["end_on_life_loss"] = bool(body.get("lives"))
        wants_success = bool(body.get("success"))
        config["curriculum"] = {"lessons": [{}] * wants_success, "success": "reported"}
        if self._config.get("continuous_actions") is None:
            config["continuous_actions"] = continuous

        def build(**changes: Any) -> Simulator:
            return EnvMaker(config | changes).simulator(0, copies, trains=wants_success)

        self._switch_to(None)
        seed_everything(0)  # What an env draws as it is built must be the same in each session.
        simulator = with_render_mode(build, config["kwargs"]) if body.get("render") else build()
        name = secrets.token_hex(16)
        self._sessions[name] = Session(simulator)
        about = {"session": name, "copies": simulator.copies, "time_limit": simulator.time_limit}
        return about | wire.write_dialect(simulator.dialect)

    def call(self, name: str, verb: str, body: Body) -> Body:
        session = self._find(name)
        session.last_used = time.monotonic()
        self._switch_to(session)
        return getattr(session, verb)(body)

    def close(self, name: str) -> Body:
        simulator = self._find(name).simulator
        del self._sessions[name]
        simulator.close()
        return {}

    def close_all(self) -> None:
        for name in list(self._sessions):
            self.close(name)

    def _find(self, name: str) -> Session:
        if name not in self._sessions:
            raise MessageError(404, "There is no such session.")
        return self._sessions[name]

    def _switch_to(self, session: Session | None) -> None:
        """An env may draw from the global generators, which evaluation must not reseed."""
        if session is not self._current:
            if self._current is not None:
                self._current.random = random_state()
            if session is not None:
                set_random_state(session.random)
            self._current = session
