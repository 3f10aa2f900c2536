"""Going on after a simulator has lost episodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchrl_ext.data.acting import Acting
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.envs.simulator import Indices
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.steppers import Stepper


class Retaken(NamedTuple):
    now: Arrays
    decided: Arrays
    after: Arrays
    restarted: Indices


def retake(lost: LostEpisodesError, stepper: Stepper, acting: Acting, decided: Arrays) -> Retaken:
    """The step that failed, from new episodes in the lost copies. The others keep their actions."""
    restarted = lost.copies
    while True:
        decided, memory = _copied(decided), _copied(acting.memory)
        now = _copied(stepper.reset(lost.copies))
        for kept, fresh in ((decided, acting(now)), (memory, acting.memory)):
            for key, array in kept.items():
                array[lost.copies] = fresh[key][lost.copies]
        acting.memory = memory
        try:
            return Retaken(now, decided, stepper.step_and_reset(decided)[0], restarted)
        except LostEpisodesError as again:
            lost, restarted = again, np.union1d(restarted, again.copies)


def _copied(arrays: Arrays) -> Arrays:
    return {key: array.copy() for key, array in arrays.items()}
