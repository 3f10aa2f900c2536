"""One measurement of SBX."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import sbx
from clock import Clock, Job, answer
from flax.training.train_state import TrainState
from sb3_settings import CLASSES, STEP, make_model, race_with_zoo_settings

_CANNOT_MATCH = {
    "ppo": "It clips the actor's and the critic's gradients separately.",
    "redq": "Its targets and its actor both take the least of all critics.",
    "dqn": "It does not clip gradients.",
}


def measure(job: Job) -> dict[str, Any]:
    model = make_model(getattr(sbx, CLASSES[job.recipe]), job)

    def states() -> list[TrainState]:
        values = (*vars(model).values(), *vars(model.policy).values())
        return [value for value in values if isinstance(value, TrainState)]

    clock = Clock(job, lambda: max(int(state.step) for state in states()))
    figures = clock.measure(lambda: model.learn(job.cfg["frames"]), STEP)
    parameters = sum(leaf.size for leaf in jax.tree.leaves([state.params for state in states()]))
    return figures | {"parameters": parameters, "note": _CANNOT_MATCH.get(job.recipe, "")}


if __name__ == "__main__":
    answer(measure=measure, race=partial(race_with_zoo_settings, sbx))
