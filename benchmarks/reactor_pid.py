"""Tune the reactor's PID by the cross-entropy method, on other episodes than it is judged on."""

from typing import Any

import numpy as np
import torch

from torchrl_ext.envs.reactor import RUNAWAY, Reactor
from torchrl_ext.skills import PID, Memory, Sensors

CANDIDATES, ELITE, EPISODES, ROUNDS = 80, 12, 100, 20
# For each loop, where the search for (kp, ki, kd, bias) starts, and how widely. Two more gains
# add the error in Ca and the reference itself to the bias, as a cascade with feedforward does.
LOOPS = (
    (("T", "Tref"), (1, 0, 1, 298), (2, 0.2, 2, 10)),
    (("Ca", "Cref"), (-6, 0, -6, 298), (12, 1.2, 12, 10)),
    (("T", "Tref"), (1, 0, 1, 298, 0, 0), (2, 0.2, 2, 10, 5, 2)),
)


def costs(loop: tuple[str, str], gains: np.ndarray, episodes: int, seed: int) -> np.ndarray:
    """For each row of `gains`, the RMS error plus the share of episodes that ran away."""
    reactor = Reactor(len(gains) * episodes)
    reactor.seed(seed)
    kp, ki, kd, bias, *more = torch.tensor(gains).float().repeat_interleave(episodes, 0).unbind(1)
    pid: Any = PID(*loop, 0, bias="bias", relative_to="Tc", limits=(-10, 10))
    pid.kp, pid.ki, pid.kd = kp, ki, kd  # Each copy tries gains of its own.
    seen, kept = [reactor.reset(np.arange(reactor.copies))["observation",]], {}  # type: ignore[var-annotated]
    for step in range(90):
        sensors = Sensors(
            zip(("T", "Tc", "Ca", "Cref", "Tref"), torch.tensor(seen[-1]).T, strict=True)
        )
        sensors["bias"], memory = bias, Memory(torch.full(bias.shape, step == 0), kept)
        if more:
            error, reference = sensors["Cref"] - sensors["Ca"], sensors["Cref"] - 5
            sensors["bias"] = bias + more[0] * error + more[1] * reference
        action, kept = pid.act(sensors, memory).unsqueeze(1).numpy(), memory.kept
        seen.append(reactor.step({("action",): action})["observation",])
    steps = np.stack(seen[1:]).reshape(90, len(gains), episodes, 5)
    error = np.sqrt(np.square(steps[..., 2] - steps[..., 3]).mean((0, 2)))
    return error + (steps[..., 0] >= RUNAWAY).any(0).mean(1)


def main() -> None:
    random = np.random.default_rng(0)
    for loop, *start in LOOPS:
        mean, spread = np.array(start, float)
        for seed in range(ROUNDS):
            gains = random.normal(mean, spread, (CANDIDATES, len(mean)))
            elite = gains[np.argsort(costs(loop, gains, EPISODES, seed))[:ELITE]]
            mean, spread = elite.mean(0), (spread + elite.std(0)) / 2
        (cost,) = costs(loop, mean[None], 2000, ROUNDS)
        print(
            f"On {loop[0]}: kp, ki, kd, bias, ... = {mean.round(3).tolist()} costs {cost:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
