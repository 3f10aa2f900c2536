"""Rounds of experience from any collector: checked, counted, and split into the groups' views."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.collectors import BaseCollector, MultiSyncCollector
from torchrl.envs import EnvBase

from torchrl_ext.data.appraisal import Appraiser
from torchrl_ext.data.attendance import Attendance
from torchrl_ext.data.fast_collector import FastCollector
from torchrl_ext.data.self_play import SelfPlay
from torchrl_ext.data.stock_collectors import direct_collector, process_collector
from torchrl_ext.data.tally import Tally
from torchrl_ext.envs import EnvMaker
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.groups import MASK
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.transforms import transform_state
from torchrl_ext.errors import NonFiniteError, notify
from torchrl_ext.graph import Compiler, assembled
from torchrl_ext.models import Controller, Policy
from torchrl_ext.seeding import derive_seed

RoundFunction = Callable[[TensorDictBase], Mapping[Any, Tensor]]

_LONGEST_GRAPHED_ROUND = 32


class RoundAbandonedError(Exception):
    """The run was asked to stop while it waited for a round. Nothing of that round was kept."""


class Collection:
    """Each round is `steps` steps of every copy, and overwrites the round before it."""

    is_ordered = True
    """Whether each row of `views` goes on from the same row of the round before."""
    arrivals: Sequence[tuple[int, slice]] = ()
    """If not, who collected which rows."""

    def __init__(
        self,
        env: EnvBase,
        make_env: EnvMaker,
        policy: Policy,
        steps: int,
        *,
        config: Mapping[str, Any],
        seed: int,
        compiler: Compiler,
        self_play: SelfPlay | None = None,
    ) -> None:
        self.env, self.policy, self.steps, self.self_play = env, policy, steps, self_play
        self.controller: Controller = self_play.rivalry if self_play else policy
        self.copies = self.copies_per_rollout = env.batch_size[0]
        self.frames_per_round = self.copies * steps
        self.frames = 0
        self.views = TensorDict(batch_size=(self.copies, steps))
        self._make_env, self._config, self._seed, self._compiler = make_env, config, seed, compiler
        self._collector: BaseCollector | None = None
        self._rounds: Iterator[TensorDictBase] = iter(())
        self._is_mid_round = False  # It stays so after a round that fails.
        self._rollout = TensorDict()
        self._arrays: Arrays = {}
        self._floats: Arrays = {}
        self._leaves: list[Tensor] = []
        self._attendances: list[Attendance] = []
        self._pending: dict[str, Arrays] = {group.name: {} for group in policy.groups}
        self.tally = Tally(policy.groups)
        self.appraiser: Appraiser | None = None
        self.priorities: Tensor | None = None  # the appraiser's, as `[copies, steps]`

    def collect(self) -> TensorDictBase:
        """The next round, as `{group name: view}` of shape `[copies, steps]`, on the CPU."""
        if self.self_play:
            self.self_play.before_round(self.frames)
        self._is_mid_round = True
        self._fill()
        self._is_mid_round = False
        self.frames += self.frames_per_round
        return self.views

    def _fill(self) -> None:
        collector = self._started()
        is_fast = isinstance(collector, FastCollector)
        if not is_fast:
            collector.update_policy_weights_()
        try:
            rollout = next(self._rounds)
        except Exception:
            if is_fast:  # An env that is handed a NaN often fails in a way that hides the cause.
                self._refuse_non_finite(to_arrays(collector.rollout))
            raise
        if not self._arrays:
            self._adopt(rollout if is_fast else rollout.clone())
        elif not is_fast:
            self._rollout.update_(rollout)
        # One sum per array is the cheapest way to see that all of it is finite.
        if not math.isfinite(sum([float(np.vdot(a, a)) for a in self._floats.values()])):
            self._refuse_non_finite(self._floats)
        for attendance in self._attendances:
            attendance.refresh()
        self.tally.add(self._arrays)
        if self.appraiser:
            self.priorities = self.appraiser.priorities(self.views, self._compiler)

    def graph(self, function: RoundFunction, name: str) -> Callable[[], Mapping[Any, Tensor]]:
        """`function` of the latest round's views, on the policy's device, as a call of a graph.

        On a long round Python's share is small, and a graph of it would be large, so none is made.
        """
        if self.steps > _LONGEST_GRAPHED_ROUND:
            return lambda: function(self.views.to(self.policy.device))
        graph = self._compiler.graph(lambda *leaves: function(assembled(self.views, leaves)), name)
        return lambda: graph(*self._leaves)

    def _started(self) -> BaseCollector:
        # Started late, so that a source can still change the policy and a resume can reseed.
        if self._collector is None:
            seed = derive_seed(self._seed, "from frame", self.frames)
            self.env.set_seed(seed)
            size, policy = self.frames_per_round, self.controller
            if self._config["name"] == "process":
                workers = self._config["workers"]
                collector = process_collector(self._make_env, seed, policy, size, workers)
            elif self._config["name"] == "direct":
                collector = direct_collector(self.env, policy, size)
            else:
                collector = FastCollector(
                    self.env,
                    policy,
                    frames_per_batch=size,
                    return_same_td=True,
                    compiler=self._compiler,
                )
            self._collector, self._rounds = collector, iter(collector)
        return self._collector

    def _adopt(self, rollout: TensorDictBase) -> None:
        self._rollout, self._arrays = rollout, to_arrays(rollout)
        for group in self.policy.groups:
            view = group.view(rollout)
            if group.may_be_inactive:
                self._attendances += [Attendance(group, rollout, view, self._pending[group.name])]
            elif self.controller is not self.policy:
                view[MASK] = view["learns"].squeeze(-1)
            self.views[group.name] = view
        self._leaves = list(self.views.values(True, True))
        watched = [
            key
            for group in self.policy.groups
            for key in (
                *(group.key(*key) for key in group.observations),
                group.key("policy", "action"),
                *(("next", *group.key(*key)) for key in (*group.observations, ("reward",))),
                *((*time, *group.state_key(*k)) for k in group.states for time in ((), ("next",))),
            )
        ]
        self._floats = {k: self._arrays[k] for k in watched if self._arrays[k].dtype.kind == "f"}

    def _refuse_non_finite(self, arrays: Arrays) -> None:
        found = []
        for key, array in arrays.items():
            finite = np.isfinite(array)
            if not finite.all() and "episode_return" not in key:
                step, copy = np.argwhere(~finite.swapaxes(0, 1))[0][:2]
                # Within a step: the observation, then the action, then what followed.
                order = 2 if key[0] == "next" else int("action" in key)
                found.append((step, order, copy, key, array[~finite][0]))
        if found:
            step, order, copy, key, value = min(found)
            name = ".".join(part for part in key if part not in ("next", "policy"))
            source = "The policy" if order == 1 else f"Copy {copy} of the env"
            frame = self.frames + (step + 1) * self.copies
            raise NonFiniteError(f"{source} gave {value} in its {name} near frame {frame:,}.")

    def take_metrics(self) -> dict[str, float]:
        return self.tally.take()

    def transform_state(self) -> dict[str, torch.Tensor]:
        if isinstance(self._collector, MultiSyncCollector) and self._make_env.config["transforms"]:
            state = self._collector.state_dict()["worker0"]["env_state_dict"]
            return {name: value for name, value in state.items() if torch.is_tensor(value)}
        return transform_state(self.env)

    def state_dict(self) -> dict[str, Any]:
        has_state = isinstance(self._collector, FastCollector) and not self._is_mid_round
        return {
            "frames": self.frames,
            "collector": self._started().state_dict() if has_state else None,
            "pending": self._pending,
            "self_play": self.self_play.state_dict() if self.self_play else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.frames = state["frames"]
        self._pending |= state.get("pending", {})
        if self.self_play:
            self.self_play.load_state_dict(state["self_play"])
        if state["collector"] is None or state["collector"]["env"] is None:
            notify("The env could not be saved mid-episode, so its copies start new episodes.")
        else:
            self._started().load_state_dict(state["collector"])

    def close(self) -> None:
        if self._collector is not None:
            self._collector.shutdown()
