"""Groups per second that the hub and Atropos's own server take in, and their memory in a stall.

python benchmarks/hub.py [--seconds 1.5] [--repeats 3]
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import random
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import requests

GOAL, CONNECTIONS, STALLED_GROUPS = 2, 8, 300
ATROPOS = Path(__file__).parent.parent / ".venv-atropos/bin/python"
SHAPES = {"small": (4, 128), "large": (16, 2048)}


class Server(NamedTuple):
    port: int
    process: psutil.Process

    def begin(self) -> None:
        """An empty queue, one env, and a trainer that then takes nothing."""
        names = {"wandb_group": "", "wandb_project": "", "checkpoint_dir": ""}
        steps = {"save_checkpoint_interval": 1, "starting_step": 0, "num_steps": 1}
        self.call("GET", "reset_data")
        self.call("POST", "register", names | steps | {"batch_size": 64, "max_token_len": 4096})
        self.call("GET", "batch")

    def call(self, method: str, path: str, body: Any = None) -> requests.Response:
        with requests.Session() as session:
            session.trust_env, session.headers["Accept-Encoding"] = False, "identity"
            return session.request(method, f"http://127.0.0.1:{self.port}/{path}", json=body)

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextlib.contextmanager
def served(side: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "torchrl_ext", "hub", "--dir", folder, "--max-groups=1e6"]
        if side == "Atropos":  # As its run-api starts it, less the line that each request logs.
            command = [str(ATROPOS), "-m", "uvicorn", "atroposlib.api:app", "--no-access-log"]
        command += ["--host=127.0.0.1", f"--port={port}"]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            server = Server(port, process)
            while process.poll() is None:
                with contextlib.suppress(requests.ConnectionError):
                    server.begin()
                    break
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()


def request_for(sequences: int, length: int, is_gzipped: bool) -> bytes:
    """A group with a quarter of each sequence as its prompt, and log-probabilities."""
    draw, prompt = random.Random(0), length // 4
    tokens = [draw.choices(range(50_000), k=length) for _ in range(sequences)]
    group = {
        "tokens": tokens,
        "masks": [[-100] * prompt + row[prompt:] for row in tokens],
        "scores": [draw.random() for _ in tokens],
        "inference_logprobs": [
            [1.0] * prompt + [-draw.expovariate(1) for _ in row[prompt:]] for row in tokens
        ],
    }
    body, head = json.dumps(group).encode(), "Host: 127.0.0.1\r\nContent-Type: application/json"
    if is_gzipped:
        body, head = gzip.compress(body), f"{head}\r\nContent-Encoding: gzip"
    head = f"POST /scored_data HTTP/1.1\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def flood(server: Server, request: bytes, seconds: float, most: float = float("inf")) -> int:
    """Sends ready-made bytes on bare sockets, so that the server does nearly all the work."""
    deadline, sent = time.perf_counter() + seconds, 0
    with selectors.DefaultSelector() as selector:

        def send_or_close(link: socket.socket) -> None:
            nonlocal sent
            if time.perf_counter() < deadline and sent < most:
                link.sendall(request)
                sent += 1
            else:
                selector.unregister(link)
                link.close()

        for _ in range(CONNECTIONS):
            link = socket.create_connection(("127.0.0.1", server.port))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            selector.register(link, selectors.EVENT_READ, (link, bytearray()))
            send_or_close(link)
        while selector.get_map():
            for key, _ in selector.select():
                link, reply = key.data
                reply += link.recv(4096) or b"closed}"
                if reply.endswith(b"}"):
                    if not reply.endswith(b'{"status":"received"}'):
                        raise RuntimeError(reply.decode())
                    reply.clear()
                    send_or_close(link)
    return sent


def rates(server: Server, request: bytes, seconds: float) -> tuple[float, float, float]:
    """Groups per second, per CPU second of the server, and the sender's CPU over the server's."""
    server.begin()
    start, cpu, own = time.perf_counter(), server.cpu_seconds(), time.process_time()
    sent = flood(server, request, seconds, most=2**30 // len(request))
    wall, cpu = time.perf_counter() - start, server.cpu_seconds() - cpu
    own = time.process_time() - own
    assert server.call("GET", "status").json()["queue_size"] == sent
    return sent / wall, sent / cpu, own / cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each measurement")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"{'groups per second':20}{'Atropos':>9}{'hub':>9}{'ratio':>7}{'by CPU':>8}", end="")
    print(f"{'sender CPU':>12}  (goal: a ratio of {GOAL} or more)")
    with served("Atropos") as theirs, served("hub") as ours:
        for name, shape in SHAPES.items():
            for encoding in ("plain", "gzip"):
                request = request_for(*shape, encoding == "gzip")
                runs = [
                    [*rates(theirs, request, args.seconds), *rates(ours, request, args.seconds)]
                    for _ in range(args.repeats)
                ]
                peer, peer_cpu, _, hub, hub_cpu, own = map(
                    statistics.median, zip(*runs, strict=True)
                )
                row = f"{f'{name}, {encoding}':20}{peer:9,.0f}{hub:9,.0f}{hub / peer:7.2f}"
                print(f"{row}{hub_cpu / peer_cpu:8.2f}{own:12.0%}", flush=True)
    print(f"\nResident MiB after each third of {STALLED_GROUPS} large groups (goal: flat),")
    print("then the groups per second that the trainer gets")
    request = request_for(*SHAPES["large"], is_gzipped=False)
    for side in ("Atropos", "hub"):
        with served(side) as server:
            sizes = []
            for _ in range(3):
                flood(server, request, 60, STALLED_GROUPS // 3)
                sizes.append(server.process.memory_info().rss / 2**20)
            start, batches = time.perf_counter(), [server.call("GET", "batch") for _ in range(3)]
            seconds = time.perf_counter() - start
        rate = sum(len(reply.json()["batch"]) for reply in batches) / seconds
        print(f"{side:20}" + "".join(f"{figure:9,.0f}" for figure in (*sizes, rate)))


if __name__ == "__main__":
    main()
