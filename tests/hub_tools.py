"""Hubs on loopback, in a thread or in a process, and groups to send them."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import requests

from torchrl_ext.llm.hub.limits import Limits
from torchrl_ext.llm.hub.server import open_hub


@contextlib.contextmanager
def running_hub(folder, token="", **limits):
    """Gives the hub's `address` and `metrics_address`."""
    started = Future()

    async def serve():
        try:
            async with open_hub(folder / "hub", Limits(**limits), "127.0.0.1", 0, 0, token) as hub:
                stop = asyncio.Event()
                started.set_result((hub, asyncio.get_running_loop(), stop))
                await stop.wait()
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    hub, loop, stop = started.result()
    try:
        yield hub
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


@contextlib.contextmanager
def process_of(*command, **options):
    options = {"stdout": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def hub_process(folder, *arguments, **options):
    """Gives the process of `torchrl-ext hub`, with its `address` and `metrics_address`."""
    command = [sys.executable, "-m", "torchrl_ext", "hub", "--port=0", "--dir", folder / "hub"]
    with process_of(*command, *arguments, **options) as process:
        found = re.findall(r"\w+://[\d.]+:\d+", process.stdout.readline())
        process.address, process.metrics_address = found
        yield process


class Caller:
    """Plain HTTP calls, with the fields that Atropos's own clients send."""

    def __init__(self, address):
        self.address = address

    def request(self, method, path, body=None, **options):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        options["headers"] = {"Content-Type": "application/json", **options.get("headers", {})}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.address + path, data=data, **options)

    def get(self, path, body=None):
        return self.request("GET", path, body).json()

    def post(self, path, body):
        return self.request("POST", path, body).json()

    def register(self, batch_size=8, **fields):
        names = {"wandb_group": "g", "wandb_project": "p", "checkpoint_dir": "weights"}
        sizes = {"batch_size": batch_size, "max_token_len": 64, "save_checkpoint_interval": 5}
        return self.post(
            "/register", names | sizes | {"starting_step": 0, "num_steps": 50} | fields
        )

    def begin(self, batch_size=8, **fields):
        self.register(batch_size, **fields)
        assert self.batch() is None

    def env(self, group_size=4, **fields):
        usual = {"desired_name": "sums", "weight": 1.0, "max_token_length": 64}
        return self.post("/register-env", {**usual, "group_size": group_size, **fields})["env_id"]

    def send(self, *tags, **fields):
        return [self.post("/scored_data?wait=0", group(tag=tag, **fields)) for tag in tags]

    def batch(self):
        """Its groups' tags."""
        batch = self.get("/batch")["batch"]
        return batch and [one["tokens"][0][0] for one in batch]

    def env_status(self, env_id):
        return self.get("/status-env", {"env_id": env_id})


class ListLog:
    """Writes down whatever it is given, so that a step that came twice would show."""

    def __init__(self, folder):
        self._path = folder / "rows.jsonl"
        self._path.touch()

    def rows(self):
        return [json.loads(line) for line in self._path.read_text().split("\n")[:-1]]

    def last_step(self):
        return max((row["step"] for row in self.rows()), default=None)

    def write(self, step, row):
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **row}) + "\n")

    def close(self):
        pass


def group(size=4, tag=0, length=3, **fields):
    """A group as Atropos's envs send it. `tag` is its first token."""
    tokens = [tag, *range(1, length)]
    return {
        "tokens": [tokens] * size,
        "masks": [[-100, *tokens[1:]]] * size,
        "scores": [float(index) for index in range(size)],
        **fields,
    }


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(0.05)
    return result
