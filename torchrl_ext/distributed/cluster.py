"""Starting or joining Ray."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import psutil

from torchrl_ext.errors import UsageError, missing_extra
from torchrl_ext.plain_data import from_config

_SECONDS_TO_CONNECT = 5
# Hidden files often hold secrets. Ray also leaves out what .gitignore names.
# The pattern `.*` would match the folder itself.
_NOT_UPLOADED = [".?*", "venv/", "runs/", "checkpoints/", "wandb/", "mlruns/"]
_REAPER = """
import psutil, sys
processes = [process for process in psutil.process_iter() if str(process.pid) in sys.argv]
sys.stdin.read()
for process in processes:
    try:
        process.kill()
    except psutil.NoSuchProcess:
        pass
"""


@contextlib.contextmanager
def cluster(config: Mapping[str, Any]) -> Iterator[ModuleType]:
    """The `ray` module, connected as the `ray` config says. A connection already made is kept.

    With no `address` it starts a Ray on loopback, whose workers import what this process can.
    The workers of a cluster that it joins get a copy of the working directory.
    """
    try:
        import ray
    except ModuleNotFoundError:
        raise missing_extra("Ray", "ray") from None
    if ray.is_initialized():
        yield ray
        return
    address, runtime_env = config["address"], from_config(config.get("runtime_env") or {})
    if address:
        _refuse_silent(address)
        upload = {"working_dir": str(Path.cwd()), "excludes": _NOT_UPLOADED}
        runtime_env = {k: v for k, v in (upload | runtime_env).items() if v is not None}
    on_terminate, children = signal.getsignal(signal.SIGTERM), psutil.Process().children(True)
    try:
        try:
            with self_contained():
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    runtime_env=runtime_env,
                )
        except ConnectionError:
            raise UsageError(
                f"ray.address={address} leads to no Ray node on this machine. Run this on a node "
                "of the cluster, which `ray start --address` makes of any machine."
            ) from None
        if signal.getsignal(signal.SIGTERM) is not on_terminate:  # Ray's would skip the checkpoint.
            signal.signal(signal.SIGTERM, on_terminate)
        with _ending_with_us(set(psutil.Process().children(True)) - set(children)):
            yield ray
    finally:
        ray.shutdown()


@contextlib.contextmanager
def self_contained() -> Iterator[None]:
    """Ray nodes that start within it listen on loopback and contact no other address."""
    from ray._private import node, ray_constants

    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Otherwise a node listens everywhere, and finds its address by a route to 8.8.8.8.
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "RAY_worker_niceness": "0",  # At Ray's own 15, a busy machine starves them.
        "PYTHONPATH": os.pathsep.join([*sys.path, str(Path.cwd())]),
    }
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read at import
            # Even with the dashboard and usage reports off, this process asks three clouds'
            # metadata services where it runs. No setting stops it, and nothing here needs it.
            mock.patch.object(node.Node, "start_api_server"),
        ):
            yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _ending_with_us(processes: Iterable[psutil.Process]) -> Iterator[None]:
    """If this process is killed, two of its Ray's would linger for a minute, trying to say so."""
    command = [sys.executable, "-P", "-c", _REAPER, *(str(process.pid) for process in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _refuse_silent(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise UsageError(f"No Ray answers at ray.address={address}: {error}.") from None
