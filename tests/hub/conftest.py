import contextlib

import pytest
from hub_tools import Caller, running_hub


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("TORCHRL_EXT_TOKEN", raising=False)


@pytest.fixture
def start(tmp_path):
    """Starts a hub with the given limits, and gives a caller of it."""
    with contextlib.ExitStack() as stack:
        yield lambda **limits: Caller(stack.enter_context(running_hub(tmp_path, **limits)).address)


@pytest.fixture
def hub(start):
    return start()
