"""Rollouts and model calls in Weave. Unless `tracing` is on, Weave is not even imported."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from torchrl_ext.errors import missing_extra, notify
from torchrl_ext.training.trackers import SECONDS_TO_FINISH, group_of

_SETTINGS = {
    "implicitly_patch_integrations": False,  # It would trace every OpenAI client in the process.
    "enable_disk_fallback": False,  # It would leave prompts in the working directory.
    "capture_code": False,
    "print_call_link": False,
    "use_server_cache": False,
}


class Traces:
    """As with the loggers, no outage stops training. `attributes` go with every call."""

    def __init__(self, config: Mapping[str, Any] | None = None, **attributes: Any) -> None:
        self._client: Any = None
        self._failed = False
        is_disabled = os.environ.get("WEAVE_DISABLED", "").lower() in ("true", "1", "yes", "on")
        if config is None or not config["tracing"] or is_disabled:
            return
        if not importlib.util.find_spec("weave"):
            raise missing_extra("tracing=true", "weave")
        # Weave reads both as it is imported. Its error reports hold variables, and so prompts, and
        # once imported it would be started again by W&B, in another project and with its patches.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_DISABLE_WEAVE", "true")
        import weave

        self._weave, entity = weave, config["logger"]["kwargs"].get("entity")
        project = re.sub(r"[^\w.-]+", "-", group_of(config))[-128:]
        with self._surviving():
            self._client = weave.init(
                f"{entity}/{project}" if entity else project,
                settings=_SETTINGS,
                attributes={"task": config["task"]["id"], **attributes},
            )

    @property
    def is_on(self) -> bool:
        return self._client is not None

    @contextlib.contextmanager
    def call(self, name: str, **inputs: Any) -> Iterator[dict[str, Any]]:
        """Fill in the dict that it gives, as the output. Calls made inside become its children."""
        call, failure = None, None
        output: dict[str, Any] = {}
        if self.is_on:
            with self._surviving():
                call = self._client.create_call(name, inputs)
        try:
            yield output
        except BaseException as error:
            failure = error
            raise
        finally:
            if call is not None:
                with self._surviving():
                    self._client.finish_call(call, output, failure)

    def close(self) -> None:
        if not self.is_on:
            return
        sending = threading.Thread(target=self._client.flush, daemon=True)
        sending.start()
        sending.join(SECONDS_TO_FINISH)
        self._client = None
        if not sending.is_alive():
            self._weave.finish()

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                notify(f"Weave failed, so traces are missing: {error}".splitlines()[0])
            self._failed = True
