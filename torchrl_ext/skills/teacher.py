"""What a learned skill sees, what it is paid, and when its episode ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite

from torchrl_ext.envs.spaces import Leaf, shape_of, to_spec
from torchrl_ext.errors import UsageError
from torchrl_ext.skills.goals import Goal, Verdict, combined
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import require
from torchrl_ext.skills.senses import GIVEN
from torchrl_ext.skills.stage import Stage


class Teacher(Stage):
    """Give it a `goal`, or override its methods, or both. They work on whole batches.

    `sensors` are those that the skill sees, by default all. `action` is the space that it acts
    in, if that is its own: `[low, high]`, or a number of choices.
    """

    memory_key, reads = "teacher_memory", ("sensors",)
    writes = ("observation", "action_mask")

    def __init__(
        self,
        goal: Goal | None = None,
        sensors: Sequence[str] | None = None,
        action: int | Sequence[Any] | None = None,
    ) -> None:
        super().__init__()
        require(goal, Goal | None, "goal", "a Goal, with a _target_ such as Approach")
        require(sensors, list | tuple | None, "sensors", "a list of names")
        self.goal, self.sees, self.action_space = goal, sensors, _space(action)
        self.special_spaces: dict[str, Leaf] = {}

    def reward(self, sensors: Sensors, action: Tensor, reward: Tensor) -> Tensor:
        """From the sensors after the step. `reward` is the goal's, or without one the env's."""
        return reward

    def success(self, sensors: Sensors) -> Tensor | None:
        """In place of the goal's. It ends the episode."""
        return None

    def termination(self, sensors: Sensors) -> Tensor | None:
        """Failures beside the goal's. They end the episode, and outweigh a success."""
        return None

    def transform_action(self, sensors: Sensors, action: Tensor) -> Tensor:
        """The skill's output for the policy's `action`."""
        return action

    def action_mask(self, sensors: Sensors) -> Tensor | None:
        """A flag for each choice, which is set if it is allowed."""
        return None

    @property
    def knows_success(self) -> bool:
        return self.goal is not None or type(self).success is not Teacher.success

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        """Writes `observation`, `success`, `failure`, `finished` and a step's `reward`."""
        sensors, memory = Sensors(step["sensors"].items()), Memory.within(step)
        never = torch.zeros(step.batch_size, dtype=torch.bool)
        verdict, ends = Verdict(never, reward=step.get("reward", None)), False
        if self.goal is not None:
            verdict, ends = self.goal(sensors, memory.of("goal")), self.goal.ends
        success, failure, reward, potential, shown = verdict
        if (own := self.success(sensors)) is not None:
            success, ends = memory.rows(own, "success", single=True).bool(), True
        if (own := self.termination(sensors)) is not None:
            own = memory.rows(own, "termination", single=True).bool()
            failure = combined(torch.logical_or, failure, own)
        if potential is not None and "reward" in step:  # An agent at work needs no such memory.
            if failure is not None:  # Or a dash that ends in a crash would keep its progress.
                start = memory.set("start", memory.get("start", potential))
                potential = torch.where(failure, potential.minimum(start), potential)
            gain = memory.set("potential", potential) - memory.get("potential", potential)
            reward = combined(torch.add, reward, gain)
        if "action" in step:
            paid = self.reward(sensors, step["action"], never * 0.0 if reward is None else reward)
            step["reward"] = memory.rows(paid, "The reward", single=True).float()
        if (mask := self.action_mask(sensors)) is not None:
            step["action_mask"] = memory.rows(mask, "The action mask").bool()
        step["success"] = success if failure is None else success & ~failure
        step["failure"] = never if failure is None else failure
        step["finished"] = success if ends else never
        step["observation"] = self._observation(sensors, shown, step.batch_size)
        return memory.leave_in(step)

    def _observation(self, sensors: Sensors, shown: Sequence[Tensor], batch: torch.Size) -> Any:
        names = self.sees or sorted(sensors.keys() - GIVEN)
        special = {
            name: sensors[name].reshape((*batch, *shape_of(self.special_spaces[name])))
            for name in names
            if name in self.special_spaces
        }
        plain = [*(sensors[name] for name in names if name not in special), *shown]
        if not plain:
            return special
        plain = [value.float() for value in plain]  # ONNX cannot join unlike types.
        if all(value.ndim == len(batch) for value in plain):
            values = torch.stack(plain, -1)
        else:
            values = torch.cat([value.reshape(*batch, -1) for value in plain], -1)
        return {**special, "other sensors": values} if special else values

    def _advance(
        self, now: TensorDictBase, before: TensorDictBase | None = None, **inputs: Tensor
    ) -> TensorDictBase:
        return super()._advance(now, before, **{"reward": torch.zeros(now.batch_size), **inputs})

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        after, action = next_tensordict, tensordict["taught_action"]
        step = self._advance(after, tensordict, action=action, reward=after["reward"].squeeze(-1))
        after["reward"] = step["reward"].unsqueeze(-1)
        for flag in ("terminated", "done"):
            after[flag] = after[flag] | (step["failure"] | step["finished"]).unsqueeze(-1)
        return after

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        action = tensordict["taught_action"] = tensordict["action"]
        output = self.transform_action(Sensors(tensordict["sensors"].items()), action)
        return tensordict.set("action", output.reshape(self.parent.action_spec.shape))

    def transform_action_spec(self, action_spec: Composite) -> Composite:
        if self.action_space is not None:
            action_spec["action"] = to_spec(self.action_space, action_spec.shape)
        return action_spec


def _space(action: Any) -> Leaf | None:
    if action is None:
        return None
    if type(action) is int and action > 0:
        return Discrete(action)
    try:
        low, high = np.array(action, np.float32)
        if (low < high).all():
            return Box(np.asarray(low), np.asarray(high))
    except (TypeError, ValueError):
        pass
    raise UsageError(f"action must be [low, high] or a number of choices, not {action!r}.")
