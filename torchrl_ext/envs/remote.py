"""Envs that run elsewhere and speak the protocol of docs/serving.md."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchrl_ext.envs import wire
from torchrl_ext.envs.episodes import LIVES, SUCCESS
from torchrl_ext.envs.launched import Command, Launched
from torchrl_ext.envs.link import Link, LinkLostError, Server
from torchrl_ext.envs.remote_share import Share
from torchrl_ext.envs.rendering import Picture
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, joined
from torchrl_ext.errors import UsageError
from torchrl_ext.seeding import derive_seed


def ids() -> list[str]:
    return []


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., Simulator]:
    """`env_id` holds one address, or several between pluses, commas or spaces."""
    addresses = re.findall(r"[^\s,+]+", env_id)
    servers = [Server.at(address) for address in addresses or [env_id]]

    def make(
        num_envs: int,
        command: Command | None = None,
        timeout: float = 60,
        patience: float = 300,
        continuous_actions: bool | None = None,
        wants_state: bool = False,
        render_mode: str | None = None,
    ) -> Simulator:
        for name, seconds in (("timeout", timeout), ("patience", patience)):
            if not (isinstance(seconds, int | float) and 0 < seconds < 1e9):
                raise UsageError(f"env.kwargs.{name} must be a number of seconds above 0.")
        for server in servers:
            if command and server.launched is None:
                server.launched = Launched(command, server.host, server.port)
            elif not (command or server.port):
                raise UsageError("Port 0 in env.id is for a server that env.kwargs.command starts.")
        options = {"max_steps": max_steps, "continuous_actions": continuous_actions}
        options |= {"state": wants_state, "render": bool(render_mode)}
        with contextlib.ExitStack() as on_error:
            links = [
                on_error.enter_context(contextlib.closing(Link(server, timeout, patience)))
                for server in servers[:num_envs]
            ]
            simulator = RemoteSimulator(links, num_envs, options)
            on_error.pop_all()
        return simulator

    return make


class RemoteSimulator(Simulator):
    """Shares its copies out among servers, which step at the same time."""

    def __init__(self, links: Sequence[Link], copies: int, options: dict[str, Any]) -> None:
        self._shares: list[Share] = []
        self.copies = 0
        for link, own in zip(links, np.array_split(range(copies), len(links)), strict=True):
            self._shares.append(Share(link, options | {"copies": len(own)}, self.copies))
            self.copies += self._shares[-1].copies
        first = self._shares[0]
        for share in self._shares:
            if share.description != first.description:
                raise UsageError(f"{first.link.server} and {share.link.server} serve unlike envs.")
        with first.link.reading():
            self.dialect = wire.read_dialect(first.description)
            self.time_limit = int(first.description.get("time_limit") or 0) or None
            self._actions = wire.action_fields(self.groups)
        self._scenarios: list[Any] = [None] * self.copies
        self._observed: wire.Fields = {}
        self._stepped: wire.Fields = {}

    def seed(self, seed: int) -> None:
        for index, share in enumerate(self._shares):
            own = derive_seed(seed, "server", index) if index else seed
            share.seed = share.root_seed = self.seed_of(own, 0) if self.first_copy else own

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        for copy, scenario in zip(copies, scenarios, strict=True):
            self._scenarios[copy] = dict(scenario)

    def reset(self, copies: Indices) -> Arrays:
        if not self._observed:
            self._ask_for_reports()
        parts = []
        for share in self._shares:
            rows = share.rows
            if len(own := copies[(rows.start <= copies) & (copies < rows.stop)] - rows.start):
                parts.append(share.reset(own, self._scenarios[rows], self._observed))
        for copy in copies:
            self._scenarios[copy] = None
        return joined(parts) if len(parts) > 1 else parts[0]

    def _ask_for_reports(self) -> None:
        self._observed = wire.observation_fields(self.groups)
        if self.reports_lives:
            self._observed[LIVES] = wire.Field((1,), np.int64)
        self._stepped = self._observed | wire.outcome_fields(self.groups)
        if self.reports_success:
            self._stepped[SUCCESS] = wire.Field((1,), bool)
        reports = {"lives": self.reports_lives, "success": self.reports_success}
        for share in self._shares:
            share.trains = self.trains
            if any(reports.values()):
                share.reopen(share.options | reports)

    def step(self, actions: Arrays) -> Arrays:
        self._refuse_stale()
        due, failures = [share for share in self._shares if share.reply is None], {}
        for share in due:
            body = {"/".join(key): actions[key][share.rows].tolist() for key in self._actions}
            try:
                share.begin_step(body)
            except LinkLostError as cause:
                failures[share] = cause
        for share in (share for share in due if share not in failures):
            try:
                share.end_step(self._stepped, self._observed)
            except LinkLostError as cause:
                failures[share] = cause
        for share, failure in failures.items():
            share.recover(failure)
        self._refuse_stale()
        parts: list[Any] = [share.reply for share in self._shares]
        for share in self._shares:
            share.reply = None
        return joined(parts) if len(parts) > 1 else parts[0]

    def _refuse_stale(self) -> None:
        if any(share.stale.any() for share in self._shares):
            raise LostEpisodesError(np.flatnonzero(np.hstack([s.stale for s in self._shares])))

    def render(self) -> Picture:
        link = self._shares[0].link
        try:
            link.send("render", {})
            reply = link.receive()
        except LinkLostError as cause:
            raise UsageError(f"{link.server} gave no picture ({cause}).") from None
        with link.reading():
            field = wire.Field((reply["height"], reply["width"], 3), np.uint8)
            return Picture(wire.read_array(reply["pixels"], field, 1)[0], float(reply["fps"]))

    def close(self) -> None:
        shares, self._shares = self._shares, []
        for share in shares:
            share.link.close()
