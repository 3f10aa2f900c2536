"""One step of learning, for any algorithm, as one graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import set_recurrent_mode

from torchrl_ext.data import Minibatch
from torchrl_ext.envs.groups import MASK
from torchrl_ext.errors import NonFiniteError
from torchrl_ext.graph import Compiler, assembled
from torchrl_ext.models import Actor
from torchrl_ext.schedules import Scheduled
from torchrl_ext.training.phases import Every, Phase, masked

# A last phase with this period, such as a target's copy, is not worth a second graph.
_RARE = 32


class Learner:
    """How one group learns: its phases run in order on its view of each minibatch.

    `loss` must hold every network that they change, since it is what a checkpoint saves.
    Networks act in eval mode. They learn in train mode, unless `train_mode` is off.
    An actor that is no `Actor` of a group, such as a language model, reads the whole minibatch.
    """

    def __init__(
        self,
        actor: Any,
        loss: nn.Module,
        *phases: Phase,
        schedules: Iterable[Scheduled] = (),
        train_mode: bool = True,
    ) -> None:
        self.actor, self.loss, self.phases = actor, loss, phases
        self.optimizers = [optimizer for phase in phases for optimizer in phase.optimizers]
        self.schedules = [*schedules, *(optimizer.lr for optimizer in self.optimizers)]
        self.train_mode = train_mode
        self.set_training(False)

    def view_of(self, batch: TensorDictBase) -> TensorDictBase:
        return batch[self.actor.group.name] if isinstance(self.actor, Actor) else batch

    def set_training(self, training: bool) -> None:
        # TorchRL's losses keep their networks out of `modules()`.
        hidden = [value for value in vars(self.loss).values() if isinstance(value, nn.Module)]
        modules: list[nn.Module] = [self.actor, self.loss, *hidden]
        for module in modules:
            module.train(training)


class Metrics(Mapping[str, float]):
    """An update's figures. They leave the device only when read, and last until the next update."""

    def __init__(self, names: list[str], values: Tensor) -> None:
        self._names, self._values = names, values

    def __getitem__(self, name: str) -> float:
        if name not in self._names:
            raise KeyError(name)
        return self._values[self._names.index(name)].item()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def largest(self, name: str) -> float:
        """The figure `name`, of whichever group has the largest."""
        return max(self[own] for own in self._names if own.partition("/")[0] == name)


class Update:
    """`update(minibatch)` runs the phases that are due. Each combination of them is one graph."""

    def __init__(self, learners: Iterable[Learner], compiler: Compiler | None = None) -> None:
        self.learners = list(learners)
        self.steps = 0
        self._compiler = compiler or Compiler(device=self.learners[0].actor.group.device)
        phases = [phase for learner in self.learners for phase in learner.phases]
        last = [learner.phases[-1] for learner in self.learners]
        self._rare = [p for p in last if isinstance(p, Every) and p.every >= _RARE]
        self._periods = [math.inf if phase in self._rare else phase.every for phase in phases]
        self._varying = [
            (schedule.name + _suffix(learner, self.learners), schedule)
            for learner in self.learners
            for schedule in learner.schedules
            if schedule.varies
        ]
        self._variants: dict[tuple[Any, ...], _Variant] = {}

    @property
    def parameters(self) -> list[Tensor]:
        optimizers = (each for learner in self.learners for each in learner.optimizers)
        return [parameter for optimizer in optimizers for parameter in optimizer.parameters]

    def __call__(self, minibatch: Minibatch | TensorDictBase) -> Metrics:
        """`minibatch` comes from a source, or is a TensorDict of `{group name: view}`."""
        origin: Any
        if isinstance(minibatch, Minibatch):
            origin = minibatch.fetch
        else:
            example = minibatch
            origin = (tuple(example.keys(True, True)), example.batch_size)
            minibatch = Minibatch(
                lambda *t: assembled(example, t), tuple(example.values(True, True))
            )

        self.steps += 1
        due = tuple([self.steps % period == 0 for period in self._periods])
        variant = self._variants.get((origin, due))
        if variant is None:
            variant = _Variant(self.learners, due, minibatch, self._compiler)
            self._variants[origin, due] = variant
        metrics = variant(*minibatch.arguments)
        for phase in self._rare:
            if self.steps % phase.every == 0:
                phase()
        return metrics

    def follow(self, schedules: Iterable[Scheduled]) -> None:
        """Move these schedules, too, in `set_progress`."""
        self._varying += [(each.name, each) for each in schedules if each.varies]

    def set_progress(self, progress: float) -> None:
        for _, schedule in self._varying:
            schedule.set_progress(progress)

    def refuse_non_finite(self, frames: int, *, weights_too: bool = False) -> None:
        bad = [name for variant in self._variants.values() for name in variant.non_finite()]
        if weights_too and not all(p.isfinite().all() for p in self.parameters):
            bad.append("the weights")
        if bad:
            raise NonFiniteError(
                f"Training diverged near frame {frames:,}: NaN or infinity in {bad[0]}. "
                "Try a lower optim.lr, an optim.max_grad_norm, or smaller rewards."
            )

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        totals: dict[str, tuple[float, int]] = {}
        for variant in self._variants.values():
            sums, count = variant.take()
            for name, value in sums.items():
                before, seen = totals.get(name, (0.0, 0))
                totals[name] = (before + value, seen + count)
        means = {name: total / count for name, (total, count) in totals.items()}
        for learner in self.learners if means else ():
            for optimizer in learner.optimizers:
                name = f"update_size{optimizer.suffix}{_suffix(learner, self.learners)}"
                means[name] = optimizer.last_step_size()
        return {"updates": self.steps, **means, **{k: s.value for k, s in self._varying}}

    def state_dict(self) -> dict[str, Any]:
        learners = [
            {
                "loss": learner.loss.state_dict(),
                "optimizers": [o.state_dict() for o in learner.optimizers],
            }
            for learner in self.learners
        ]
        return {"steps": self.steps, "learners": learners}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps = state["steps"]
        for learner, saved in zip(self.learners, state["learners"], strict=True):
            learner.loss.load_state_dict(saved["loss"])
            for optimizer, own in zip(learner.optimizers, saved["optimizers"], strict=True):
                optimizer.load_state_dict(own)


class _Variant:
    """The graph of one combination of phases, and the running sums of its figures."""

    def __init__(
        self,
        learners: list[Learner],
        due: tuple[bool, ...],
        minibatch: Minibatch,
        compiler: Compiler,
    ) -> None:
        flags = iter(due)
        self._work = [(each, [p for p in each.phases if next(flags)]) for each in learners]
        self._learners, self._fetch, self._report = learners, minibatch.fetch, minibatch.report
        self._graph = compiler.graph(self._step, "update")
        self._names: list[str] = []
        self._sums, self._count = torch.zeros(()), 0

    def __call__(self, *arguments: Tensor) -> Metrics:
        values = self._graph(*arguments)["metrics"]
        if self._count:
            self._sums += values
        else:
            self._sums = values.double()
        self._count += 1
        return Metrics(self._names, values)

    def _step(self, *arguments: Tensor) -> dict[str, Tensor]:
        batch = self._fetch(*arguments)
        metrics: dict[str, Tensor] = {}
        errors: list[Tensor] = []
        for learner, phases in self._work:
            view, suffix = learner.view_of(batch), _suffix(learner, self._learners)
            learner.set_training(learner.train_mode)
            # The same modes that a TorchRL loss sets in `forward`, for recipes that call its parts.
            with (
                torch.enable_grad(),
                set_recurrent_mode(True),
                set_exploration_type(ExplorationType.DETERMINISTIC),
            ):
                try:
                    for phase in phases:
                        outputs = phase(view.copy())
                        metrics |= {key + suffix: value for key, value in outputs.items()}
                        if self._report is not None and "td_error" in outputs:
                            own = masked(outputs["td_error"], view.get(MASK, None), fill=0)
                            errors.append(own.reshape(len(batch), -1))
                finally:
                    learner.set_training(False)
        if self._report is not None:
            self._report(batch, torch.cat(errors, 1).amax(1) if errors else None)
        self._names[:] = metrics
        means = [value.detach().float().mean() for value in metrics.values()]
        return {"metrics": torch.stack(means) if means else torch.zeros(0)}

    def non_finite(self) -> list[str]:
        sums = zip(self._names, self._sums.tolist(), strict=True) if self._count else ()
        watched = ("loss", "grad_norm")
        return [name for name, s in sums if not math.isfinite(s) and name.startswith(watched)]

    def take(self) -> tuple[dict[str, float], int]:
        count, self._count = self._count, 0
        return dict(zip(self._names, self._sums.tolist(), strict=True)) if count else {}, count


def _suffix(learner: Learner, learners: list[Learner]) -> str:
    return f"/{learner.actor.group.name}" if len(learners) > 1 else ""
