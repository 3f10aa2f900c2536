"""The first priorities of a rollout, worked out where it was collected."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_ext.data.buffer import by_time, prepared
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs.groups import MASK
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Policy


class Appraiser(nn.Module):
    """Runs the groups' own `losses` on each step, with targets that stop at the rollout's end.

    With sequences of `length`, a step gets the largest error among the steps around it.
    """

    def __init__(
        self,
        policy: Policy,
        losses: Sequence[nn.Module],
        n_step: int,
        gamma: float,
        length: int | None,
    ) -> None:
        super().__init__()
        self.policy, self.losses = policy, nn.ModuleList(losses)
        self._n_step, self._gamma, self._length = n_step, gamma, length
        self._storage: TransitionStorage | None = None

    def priorities(self, views: TensorDictBase, compiler: Compiler) -> Tensor:
        """`[copies, steps]`, like the views."""
        if self._storage is None:
            self._storage = TransitionStorage(
                self.policy.groups,
                views.numel(),
                len(views),
                n_step=self._n_step,
                gamma=self._gamma,
                device=self.policy.device,
                shares_frames=False,
            )
            self._graph = compiler.graph(self._errors, "priority")
        self._storage.append(by_time(views))
        return self._graph()["errors"].cpu()

    @torch.no_grad()
    def _errors(self) -> dict[str, Tensor]:
        storage = self._storage
        assert storage is not None
        rows = storage.span[0] + torch.arange(storage.size, device=storage.device)
        # Each step has its own stored memory, so it can be a sequence by itself.
        batch = prepared(storage.get(rows.unsqueeze(-1) if self._length else rows), self.policy)
        each = []
        for group, loss in zip(self.policy.groups, self.losses, strict=True):
            view = batch[group.name]
            own = required(loss(view).get("td_error", None)).reshape(len(rows), -1)
            if (mask := view.get(MASK, None)) is not None:
                own = torch.where(mask.reshape(len(rows), -1), own, 0)
            each.append(own)
        errors = torch.cat(each, 1).amax(1).reshape(-1, storage.copies).T
        if self._length:
            reach = self._length // 2
            errors = nn.functional.pad(errors, (reach, reach)).unfold(1, 2 * reach + 1, 1).amax(-1)
        return {"errors": errors}


def required(errors: Tensor | None) -> Tensor:
    if errors is None:
        raise UsageError("Prioritized replay needs an objective that returns `td_error`.")
    return errors
