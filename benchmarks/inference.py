"""Requests per second from 64 actors: batched, and with one forward pass per request.

Each actor sends an observation, waits for its action and sends the next. It steps no env.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import nn
from torchrl.modules import MLP
from torchrl.modules.inference_server import InferenceServer, ThreadingTransport

from torchrl_ext.distributed import BatchRunner, Context

ACTORS, THREADS, GOAL = 64, (1, 64), 5
# Observations, hidden layers and actions: the sizes for CartPole, and for Hanabi.
MODELS = {"small": (4, [64, 64], 2), "large": (658, [512, 512, 512, 512], 20)}

Send = Callable[[np.ndarray], Callable[[], Any]]
"""Sends an observation, and gives the call that waits for its reply."""


class Greedy(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], actions: int) -> None:
        super().__init__()
        self.net = MLP(inputs, actions, num_cells=hidden, activation_class=nn.ReLU)

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        return TensorDict(action=self.net(batch["obs"]).argmax(-1), batch_size=batch.batch_size)


@contextlib.contextmanager
def direct(model: Greedy, device: str) -> Iterator[Send]:
    """The least that an actor can do: no queue, no future and no TensorDict."""
    net = model.net.to(device).requires_grad_(False)
    yield lambda obs: lambda: {"action": net(torch.as_tensor(obs, device=device)).argmax()}


@contextlib.contextmanager
def runner(model: Greedy, device: str, max_batch_size: int = ACTORS) -> Iterator[Send]:
    with BatchRunner(model, device=device, max_batch_size=max_batch_size) as served:
        yield lambda obs: served.call("forward", {"obs": obs}).result


@contextlib.contextmanager
def torchrl_server(model: Greedy, device: str) -> Iterator[Send]:
    transport = ThreadingTransport()
    with InferenceServer(model, transport, max_batch_size=ACTORS, device=device):
        yield lambda obs: transport.submit(TensorDict(obs=torch.from_numpy(obs))).result


def measure(send: Send, threads: int, inputs: int, seconds: float) -> tuple[float, float]:
    """Requests per second of wall time, and per second of CPU time."""
    counts = [0] * ACTORS

    def actor(index: int) -> Generator[None, None, None]:
        observation = np.random.default_rng(index).random(inputs, np.float32)
        while True:
            wait = send(observation)
            yield
            int(wait()["action"])
            counts[index] += 1

    with Context(map(actor, range(ACTORS)), threads):
        time.sleep(seconds / 5)
        before, wall, cpu = sum(counts), time.perf_counter(), time.process_time()
        time.sleep(seconds)
        answered = sum(counts) - before
        return answered / (time.perf_counter() - wall), answered / (time.process_time() - cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    ways: dict[str, Callable[[Greedy, str], contextlib.AbstractContextManager[Send]]] = {
        "BatchRunner": runner,
        "BatchRunner, one pass per request": lambda model, device: runner(model, device, 1),
        "each actor calls the network": direct,
        "TorchRL's InferenceServer": torchrl_server,
    }
    for (size, shape), threads in itertools.product(MODELS.items(), THREADS):
        rates: dict[str, list[tuple[float, float]]] = {name: [] for name in ways}
        for _ in range(args.repeats):
            for name, way in ways.items():
                with way(Greedy(*shape), args.device) as send:
                    rates[name].append(measure(send, threads, shape[0], args.seconds))
        print(f"{size} MLP {shape}, {threads} threads. The goal is {GOAL}× one pass per request.")
        for name, measured in rates.items():
            (wall, cpu), ours = np.median(measured, 0), np.median(rates["BatchRunner"], 0)
            print(
                f"  {name:34} {wall:7,.0f} requests/s (BatchRunner: {ours[0] / wall:.1f}×), "
                f"{cpu:7,.0f} per CPU second ({ours[1] / cpu:.1f}×)"
            )
