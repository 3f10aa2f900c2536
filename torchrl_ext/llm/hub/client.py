"""The trainer's and the workers' calls to a hub. The token comes from TORCHRL_EXT_TOKEN."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests

from torchrl_ext.access import TOKEN_VARIABLE, host_and_port, read_token
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.hub.messages import Admission, Env, EnvId, EnvStatus, Trainer

DEFAULT_ADDRESS = "http://127.0.0.1:8000"


class RunReplacedError(UsageError):
    """Another run has taken the hub. A worker may register again, and serve that one."""


class _FullError(UsageError):
    pass


class _Batch(msgspec.Struct):
    batch: list[ScoredGroup] | None


class _Client:
    """A hub that is down, as while it restarts, is tried again for `patience` seconds.

    The trying ends sooner once `must_stop` says so.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        patience: float = 60,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        if re.search("[@?#]", address):  # The message must not repeat what may be a secret.
            raise UsageError(f"The hub's address is saved, so put its token in {TOKEN_VARIABLE}.")
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        self._patience, self._must_stop, self._session = patience, must_stop, requests.Session()
        self._session.trust_env = False  # A proxy would see the prompts and the token.
        self._session.headers["Content-Type"] = "application/json"
        if token := read_token():
            self._session.headers["Authorization"] = f"Bearer {token}"

    def close(self) -> None:
        self._session.close()

    def _call[Reply](
        self, request: str, reply: type[Reply], body: object = None, **query: Any
    ) -> Reply:
        response = self._reach(request, None if body is None else msgspec.json.encode(body), query)
        if response.status_code == 401:
            raise UsageError(f"The hub at {self.address} needs its token in {TOKEN_VARIABLE}.")
        try:
            if response.status_code == 200:
                return msgspec.json.decode(response.content, type=reply)
            reason = response.json()["detail"]
        except (ValueError, KeyError, TypeError, msgspec.DecodeError):
            raise UsageError(
                f"{self.address} does not answer {request} as `torchrl-ext hub` does "
                f"(status {response.status_code})."
            ) from None
        kinds = {410: RunReplacedError, 503: _FullError, 507: _FullError}
        raise kinds.get(response.status_code, UsageError)(f"The hub refused {request}: {reason}")

    def _reach(self, request: str, body: bytes | None, query: dict[str, Any]) -> requests.Response:
        method, path = request.split()
        deadline, has_said = time.monotonic() + self._patience, False
        while True:
            try:
                return self._session.request(
                    method, self.address + path, query, body, timeout=(5, 120)
                )
            except ValueError:
                raise UsageError(
                    f"A hub's address is like {DEFAULT_ADDRESS}, not '{self.address}'."
                ) from None
            except requests.RequestException:
                silence = f"No hub answers at {self.address}."
                if time.monotonic() >= deadline or self._must_stop():
                    raise UsageError(f"{silence} Start one with: torchrl-ext hub") from None
                if not has_said:
                    notify(f"{silence} Trying for {self._patience:g} s.")
                has_said = True
                time.sleep(0.2)


class TrainerClient(_Client):
    _run_id = ""

    def register(self, trainer: Trainer) -> None:
        """A new `run_id` empties the queue. A known one drops only what is past `starting_step`."""
        self._call("POST /register", dict, trainer)
        self._run_id = trainer.run_id

    def batch(self, step: int, wait: float = 1) -> list[ScoredGroup] | None:
        """Exactly `batch_size` sequences, oldest first, or None if `wait` seconds bring too few.

        `step` is the version of the trainer's weights, and becomes the hub's. The first call lets
        workers in.
        """
        return self._call("GET /batch", _Batch, step=step, wait=wait, run_id=self._run_id).batch

    def status(self) -> dict[str, int]:
        """`current_step`, `queue_size` in groups, `queue_bytes`, and connected `envs`."""
        return self._call("GET /status", dict[str, int])

    def finish(self) -> None:
        """Tells workers that the run is over. Registering again takes that back."""
        self._call("POST /finish", dict, run_id=self._run_id)


class WorkerClient(_Client):
    admission: Admission

    def trainer(self) -> Trainer | None:
        """As it registered, once it has asked for a batch. A worker shapes its env by it."""
        return self._call("GET /trainer", dict[str, Trainer | None])["trainer"]

    def register(self, env: Env) -> Admission | None:
        """None until a trainer has asked for its first batch."""
        reply = self._call("POST /register-env", dict[str, Any], env)
        if reply["status"] != "success":
            return None
        if reply.get("notice"):
            notify(reply["notice"])
        self.admission = msgspec.convert(reply, Admission)
        return self.admission

    @property
    def metrics_address(self) -> str:
        host = urlsplit(self.address).hostname or ""
        return f"tcp://{host_and_port(host, self.admission.metrics_port)}"

    def status(self) -> EnvStatus:
        """Also the sign of life that keeps this env's weight and minimum allocation."""
        return self._call("GET /status-env", EnvStatus, env_id=self.admission.env_id)

    def send(self, groups: Sequence[ScoredGroup], wait: float = 1) -> bool:
        """False if the disk is full, or the queue for `wait` seconds. Then send them all again."""
        own = [msgspec.structs.replace(group, env_id=self.admission.env_id) for group in groups]
        try:
            self._call("POST /scored_data_list", dict, own, wait=wait)
        except _FullError:
            return False
        return True

    def close(self) -> None:
        """Gives up the env's weight and minimum allocation. Its queued groups stay."""
        self._patience = 0
        if hasattr(self, "admission"):
            with contextlib.suppress(UsageError):
                self._call("POST /disconnect-env", dict, EnvId(self.admission.env_id))
        super().close()
