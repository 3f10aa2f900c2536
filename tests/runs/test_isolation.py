"""Many runs in one process, as in a notebook."""

import gc
import multiprocessing
import os
import signal
import threading
import weakref

import psutil
import pytest
import torch
from recipe_cases import parts_of_run
from run_tools import PPO, SAC, assert_same_run, compiles, leaves

import torchrl_ext as tx
from torchrl_ext.seeding import random_state


def surroundings():
    return {
        "random": leaves(random_state()),
        "threads": (torch.get_num_threads(), set(threading.enumerate())),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "process": (dict(os.environ), psutil.Process().cwd(), psutil.Process().num_fds()),
    }


def test_runs_leave_nothing_behind_and_take_nothing_from_each_other():
    first = tx.train(*PPO)
    # TorchRL's replay counts in shared memory, from a pool that a process opens once and reuses.
    multiprocessing.Value("i")
    gc.collect()
    before = surroundings()
    tx.train(*SAC, "frames=64", "threads=2", "seed=3")
    with pytest.raises(ZeroDivisionError):
        tx.train(*PPO, "env.id=run_probes:Spoiled", "env.kwargs.what=error")
    assert_same_run(first.dir, tx.train(*PPO).dir)
    gc.collect()
    assert surroundings() == before


@pytest.mark.slow
@compiles
def test_another_seed_and_rate_reuse_compiled_code_but_no_memory(monkeypatch):
    with parts_of_run() as parts:
        tx.train(*SAC, "compile=true")
    replay = weakref.ref(
        next(iter(parts.source.buffer.storage.ring.columns.values())).untyped_storage()
    )
    del parts
    gc.collect()
    assert replay() is None
    monkeypatch.delattr(torch._inductor, "standalone_compile")
    other = (*SAC, "seed=1", "optim.lr=0.01")
    compiled, traced = tx.train(*other, "compile=true"), tx.train(*other, "compile=trace")
    assert compiled.summary["compile"]["update"] == "compiled"
    assert compiled.eval_return == pytest.approx(traced.eval_return, rel=1e-2)
