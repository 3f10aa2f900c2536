import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest

import torchrl_ext as tx


def test_a_recording_that_runs_out_of_room_says_so_and_leaves_nothing(monkeypatch):
    free = itertools.chain([10**9] * 2, itertools.repeat(10**6))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=next(free)))
    with pytest.raises(tx.UsageError, match=r"Could not write .*data: No space left on device"):
        tx.record("random", "env.id=probes:Match", out="data", episodes=4)
    assert list(Path().iterdir()) == []
