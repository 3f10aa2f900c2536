"""A simulator's copies, shared out among subprocesses."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchrl_ext import definitions
from torchrl_ext.envs.processes import Process, replies, stop
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, joined
from torchrl_ext.seeding import derive_seed, random_state, seed_everything, set_random_state


class Workers(Simulator):
    """Each copy gets the seed that it would get in one process."""

    def __init__(
        self, build: Callable[[int], Simulator], copies: int, workers: int, seed: int
    ) -> None:
        packed = definitions.packed(build)
        shares = np.array_split(np.arange(copies), min(workers, copies))
        self._processes = [Process(_Worker, f"worker {i} of the env") for i in range(len(shares))]
        self._stop = weakref.finalize(self, stop, self._processes)
        starts = {i: (packed, int(s[0]), len(s), seed) for i, s in enumerate(shares)}
        counts, dialects, limits = zip(*self._ask("start", starts), strict=True)
        self.copies, self.dialect, self.time_limit = sum(counts), dialects[0], limits[0]
        self._rows = [slice(end - n, end) for n, end in zip(counts, np.cumsum(counts), strict=True)]

    def seed(self, seed: int) -> None:
        self._ask_all("seed", seed)

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        own = {}
        for index, rows in enumerate(self._rows):
            if len(chosen := np.flatnonzero((rows.start <= copies) & (copies < rows.stop))):
                own[index] = (copies[chosen] - rows.start, [scenarios[int(at)] for at in chosen])
        self._ask("set_scenario", own)

    def reset(self, copies: Indices) -> Arrays:
        own = [copies[(r.start <= copies) & (copies < r.stop)] - r.start for r in self._rows]
        return joined(self._ask("reset", {i: (c,) for i, c in enumerate(own) if len(c)}))

    def step(self, actions: Arrays) -> Arrays:
        keys = [group.key(*key) for group in self.groups for key in group.actions]
        own = {i: ({key: actions[key][rows] for key in keys},) for i, rows in enumerate(self._rows)}
        return joined(self._ask("step", own))

    def state_dict(self) -> Any:
        states = self._ask_all("state_dict")
        return None if any(state["simulator"] is None for state in states) else states

    def load_state_dict(self, state: Any) -> None:
        self._ask("load_state_dict", {index: (own,) for index, own in enumerate(state)})

    def close(self) -> None:
        self._stop()

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask(method, dict.fromkeys(range(len(self._processes)), arguments))

    def _ask(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Call `method` in the workers that have `arguments`, all at once."""
        try:
            for index, own in arguments.items():
                self._processes[index].send(method, *own)
            return replies([self._processes[index] for index in arguments])
        except BaseException:
            self.close()  # The replies still due would be taken for those of the next call.
            raise


class _Worker:
    """A simulator, with the global generators that its envs may draw from."""

    simulator: Simulator | None = None

    def start(self, packed: bytes, first_copy: int, copies: int, seed: int) -> tuple[Any, ...]:
        seed_everything(derive_seed(seed, "worker", first_copy))
        simulator = self.simulator = pickle.loads(packed)(copies)
        simulator.first_copy = first_copy
        self.reset, self.step = simulator.reset, simulator.step
        self.set_scenario = simulator.set_scenario
        return simulator.copies, simulator.dialect, simulator.time_limit

    def seed(self, seed: int) -> None:
        assert self.simulator is not None
        seed_everything(self.simulator.seed_of(seed, 0))
        self.simulator.seed(seed)

    def state_dict(self) -> dict[str, Any]:
        assert self.simulator is not None
        return {"simulator": self.simulator.state_dict(), "random": random_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        assert self.simulator is not None
        self.simulator.load_state_dict(state["simulator"])
        set_random_state(state["random"])

    def close(self) -> None:
        if self.simulator is not None:
            self.simulator.close()
