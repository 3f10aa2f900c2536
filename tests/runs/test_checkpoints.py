import random
import shutil
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from run_tools import PPO, SAC, leaves, rows, saved_frames, signalled_at, untimed_rows

import torchrl_ext as tx
from torchrl_ext.data.ring import Ring
from torchrl_ext.training import checkpoints

QUICK = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(scope="module")
def sac_runs(tmp_path_factory):
    """The same run, whole and stopped at frame 192, with checkpoints at 128 and 192."""
    folder = tmp_path_factory.mktemp("sac")
    run = (*SAC, "eval.every=0", "checkpoint.every=64", "updates_per_frame=0.125")
    tx.train(*run, f"out={folder / 'whole'}")
    with signalled_at(192):
        tx.train(*run, f"out={folder / 'stopped'}")
    return folder


@pytest.fixture
def stopped(sac_runs):
    return shutil.copytree(sac_runs / "stopped", Path("run")) / "checkpoints"


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def test_a_damaged_best_agent_is_named_and_replaced(stopped, capsys):
    (stopped / "best.pt").write_bytes(b"")
    assert tx.train("sac", "resume=run").summary["best"]["frames"] == 256
    assert "best.pt is missing or damaged. The next evaluation" in capsys.readouterr().err


@pytest.mark.parametrize("tail", [b"20", b"\0" * 50 + b"3,4\n250,5\n"], ids=["kill", "power"])
def test_what_a_kill_or_a_power_cut_leaves_in_the_log_is_dropped(sac_runs, stopped, tail):
    with Path("run/metrics.csv").open("ab") as log:
        log.write(tail)
    tx.train("sac", "resume=run")
    assert untimed_rows("run") == untimed_rows(sac_runs / "whole")


def test_a_log_that_a_spreadsheet_has_changed_is_named_and_kept(stopped):
    log = Path("run/metrics.csv")
    log.write_text(changed := log.read_text().replace(",", ";"))
    with pytest.raises(tx.UsageError, match=r"metrics\.csv is not as the run wrote it"):
        tx.train("sac", "resume=run")
    assert log.read_text() == changed


def test_a_damaged_result_is_written_again(sac_runs):
    truncate(shutil.copytree(sac_runs / "whole", Path("run")) / "result.json")
    assert (
        tx.train("sac", "resume=run").eval_return == tx.Result.read(sac_runs / "whole").eval_return
    )


def test_a_reader_keeps_up_with_a_run_that_rotates_its_checkpoints(monkeypatch, capsys):
    writer, read = checkpoints.Checkpoints(Path("run"), keep=1), checkpoints.read
    writer.save(1, {"at": 1}, {})

    def too_late(path):
        writer.save(2, {"at": 2}, {})
        return read(path)

    monkeypatch.setattr(checkpoints, "read", too_late)
    assert checkpoints.Checkpoints(Path("run")).latest()["at"] == 2
    assert capsys.readouterr().err == ""


def test_with_every_checkpoint_damaged_the_run_is_refused_and_kept(stopped):
    logged = rows("run")
    for path in stopped.glob("*.pt"):
        truncate(path)
    with pytest.raises(tx.UsageError, match="No earlier checkpoint is left"):
        tx.train("sac", "resume=run")
    assert (saved_frames("run"), rows("run")) == ([192, 128], logged)


def test_a_newer_format_is_refused(stopped):
    torch.save({"format": checkpoints.FORMAT + 1, "content": {}}, stopped / "192.pt")
    for opening in (lambda: tx.train("sac", "resume=run"), lambda: tx.load("run")):
        with pytest.raises(tx.UsageError, match="Upgrade torchrl-ext"):
            opening()
    assert saved_frames("run") == [192, 128]


class Payload:
    def __reduce__(self):
        return open, ("payload-ran", "w")


@pytest.mark.parametrize("name", ["192.pt", "replay/*-192.pt"])
def test_a_pickled_call_never_runs(stopped, name):
    path = next(stopped.glob(name))
    torch.save({"format": 1, "content": Payload()}, path)
    with pytest.raises(tx.UsageError, match="more than plain data"):
        tx.load(path)
    assert tx.train("sac", "resume=run").frames == 256
    assert not Path("payload-ran").exists()


def test_a_function_named_as_a_transform_is_never_called(stopped):
    state = checkpoints.read(stopped / "192.pt")
    state["agent"]["transforms"] = [{"_target_": "io.open", "file": "payload-ran", "mode": "w"}]
    checkpoints.write(stopped / "192.pt", state)
    with pytest.raises(tx.UsageError, match="not a TorchRL Transform"):
        tx.load("run").act(np.zeros(3, np.float32))
    assert not Path("payload-ran").exists()


def test_rotation_keeps_the_newest_and_the_best():
    result = tx.train(*PPO, "eval.every=32", "checkpoint.every=32", "checkpoint.keep=3")
    assert saved_frames(result.dir) == [256, 224, 192]
    scores = result.metrics.set_index("frames").eval_return
    best = {"score": scores.max(), "frames": scores[::-1].idxmax()}
    assert result.summary["best"] == best
    assert checkpoints.read(result.dir / "checkpoints/best.pt")["best"] == best


def test_the_best_agent_outlives_rotation_and_resuming(train, monkeypatch):
    scores = iter([1.0, 5.0, 2.0, 3.0])
    evaluate = "torchrl_ext.training.evaluation.Evaluator.__call__"
    monkeypatch.setattr(evaluate, lambda *_: {"eval_return": next(scores)})
    train(*PPO, "frames=64", "eval.every=32", "checkpoint.keep=1", "out=run")
    second = leaves(tx.load("run").policy.state_dict())
    result = tx.train("ppo", "resume=run", "frames=128")
    assert result.summary["best"] == {"score": 5.0, "frames": 64}
    assert saved_frames("run") == [128]
    assert leaves(tx.load("run", "best").policy.state_dict()) == second
    assert leaves(tx.load("run").policy.state_dict()) != second


def test_replay_is_on_disk_once_and_only_while_it_is_needed(train):
    def stored(result):
        files = (result.dir / "checkpoints/replay").iterdir()
        return sorted({tuple(map(int, file.stem.split("-")[-2:])) for file in files})

    run = (*SAC, "checkpoint.every=32", "checkpoint.keep=3", "updates_per_frame=0.125")
    assert stored(train(*run, "buffer.size=1000")) == [(i, i + 32) for i in range(0, 256, 32)]
    # The checkpoint at 192 needs the rows from 142 on.
    assert stored(train(*run)) == [(i, i + 32) for i in range(128, 256, 32)]


@settings(QUICK, max_examples=25)
@given(
    st.integers(1, 12),
    st.lists(st.integers(1, 20) | st.sampled_from(["save", "resume", "lose"]), max_size=12),
)
def test_replay_comes_back_as_it_was_saved_after_any_history(tmp_path_factory, size, events):
    """Row `i` holds `i` and the life that wrote it. To `lose` is to resume past a damaged file."""
    folder = tmp_path_factory.mktemp("history")
    stored, ring, rows, saved = checkpoints.Checkpoints(folder), Ring(size), [], {}
    for life, event in enumerate([1, "save", *events, "resume"]):
        if isinstance(event, int):
            rows = rows + [[len(rows) + i, life] for i in range(event)]
            ring.append({("row",): torch.tensor(rows[-event:])})
        elif event == "save":
            stored.save(len(rows), {}, {"replay": ring})
            saved = dict([*(saved | {len(rows): rows}).items()][-2:])
        else:
            if event == "lose" and len(saved) == 2:
                truncate(stored.dir / f"{saved.popitem()[0]}.pt")
            stored, ring, rows = checkpoints.Checkpoints(folder), Ring(size), saved[max(saved)]
            stored.latest({"replay": ring})
            assert ring.rows(ring.oldest, ring.written)["row",].tolist() == rows[-size:]


@settings(QUICK, max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_changed_byte_is_noticed_or_harmless(where, flipped):
    path, content = Path("file.pt"), {"weights": torch.arange(20.0), "frames": 7}
    checkpoints.write(path, content)
    data = bytearray(path.read_bytes())
    data[int(where * len(data))] ^= flipped
    path.write_bytes(data)
    try:
        read = checkpoints.read(path)
    except checkpoints.DamagedFileError:
        return
    assert leaves(read) == leaves(content)


SIMPLE = st.none() | st.booleans() | st.integers(-(2**130), 2**130) | st.text()
NESTED = st.recursive(
    SIMPLE | st.binary() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SIMPLE, inner),
    max_leaves=8,
)


@QUICK
@given(NESTED)
def test_built_in_values_come_back_unchanged(value):
    checkpoints.write(Path("file.pt"), {"value": value})
    assert checkpoints.read(Path("file.pt")) == {"value": value}


def test_arrays_and_generators_come_back_unchanged():
    arrays = [np.arange(6, dtype=kind).reshape(2, 3).T[::-1] for kind in ("u1", "u8", "f8", "i2")]
    kinds = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox)
    generators = [random.Random(1), *(np.random.Generator(kind(1)) for kind in kinds)]
    content = {"arrays": arrays, "generators": generators, "recent": deque([np.float32(2)], 3)}
    checkpoints.write(Path("file.pt"), content)
    read = checkpoints.read(Path("file.pt"))
    for array, saved in zip(arrays, read["arrays"], strict=True):
        np.testing.assert_array_equal(saved, array, strict=True)
    assert [g.random() for g in read["generators"]] == [g.random() for g in generators]
    assert (read["recent"].maxlen, repr(read["recent"][0])) == (3, repr(np.float32(2)))
