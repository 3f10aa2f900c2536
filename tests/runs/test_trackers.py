"""Each tracker's real client, writing locally, and read back."""

import importlib.util
import json
import os
import socket
import struct
import time
from collections import defaultdict
from pathlib import Path

import pytest
from run_tools import PPO, TRAIN, assert_same_run, command, run, signalled_at

import torchrl_ext as tx
from torchrl_ext.config.resume import saved_config
from torchrl_ext.training.trackers import TRACKERS

RUN = (*PPO, "frames=128", "log_every=32", "eval.every=64", "checkpoint.every=64")


def logged(result, name):
    column = result.metrics.set_index("frames")[name].dropna()
    return pytest.approx(column.to_dict())


@pytest.fixture(scope="module")
def _wandb(tmp_path_factory):
    import wandb

    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield
        wandb.teardown()


def log_entries(data, block=32_768):
    """W&B keeps an offline run as a LevelDB log, and its Python package has no reader for it."""
    position, entry = 7, b""
    while position + 7 <= len(data):
        if block - position % block < 7:
            position += block - position % block
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += 7 + length
        entry += data[position - length : position]
        if kind in (1, 4):  # a whole entry, or its last part
            yield entry
            entry = b""


def wandb_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    found = defaultdict(list)
    for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        for record in map(Record.FromString, log_entries(file.read_bytes())):
            kind = record.WhichOneof("record_type")
            found[kind].append(getattr(record, kind))
    return found


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.usefixtures("_wandb")
def test_each_job_of_a_sweep_is_a_wandb_run_of_its_own():
    jobs = ("env.id=run_probes:Spoiled", "env.kwargs={after: 20}", "env.kwargs.what=a,error,b")
    assert command("train", *RUN, "-m", *jobs, "logger=wandb", "logger.project=lab", "out=s") == 1
    ids = set()
    for what, exit_code in (("a", 0), ("error", 1), ("b", 0)):
        records = wandb_records(f"s/env.kwargs.what={what}")
        (run,) = records["run"]
        ids.add(run.run_id)
        assert (run.project, values(run.config.update)["env"]["kwargs"]["what"]) == ("lab", what)
        assert [end.exit_code for end in records["exit"]] == [exit_code]
        assert ("*", "frames") in [(m.glob_name, m.step_metric) for m in records["metric"]]
    assert len(ids) == 3


@pytest.mark.usefixtures("_wandb")
def test_wandb_gets_every_row_under_one_id_and_changes_nothing():
    with signalled_at(96):
        tx.train(*RUN, "logger=wandb", "out=run")
    result = tx.train("ppo", "resume=run")
    records = wandb_records("run")
    assert len({run.run_id for run in records["run"]}) == 1
    *history, video = [values(row.item) for row in records["history"]]
    assert video["frames"] == 128
    assert {row["frames"]: row["loss_critic"] for row in history} == logged(result, "loss_critic")
    assert_same_run("run", tx.train(*RUN).dir)


@pytest.mark.usefixtures("_wandb")
def test_wandb_groups_seeds_and_gets_a_video_and_the_agent():
    sweep = ("seed=0,1", "gamma=0.9,0.99", "frames=32", "logger=wandb", "out=s")
    results = tx.sweep(*RUN, *sweep, jobs=1)
    records = [wandb_records(result.dir) for result in results]
    groups = [each["run"][0].run_group for each in records]
    assert groups[:2] == groups[2:]
    assert groups[0] != groups[1]
    (artifact,) = [each for each in records[0]["artifact"] if each.type == "model"]
    (entry,) = artifact.manifest.contents
    assert entry.path == "agent.pt"
    assert tx.load(entry.local_path).act([0, 0, 1, 1]) == tx.load(results[0].dir).act([0, 0, 1, 1])
    (video,) = results[0].dir.glob("wandb/offline-run-*/files/media/videos/*.mp4")
    assert video.read_bytes()[4:8] == b"ftyp"
    assert any("video" in values(row.item) for row in records[0]["history"])


@pytest.mark.usefixtures("_wandb")
def test_a_run_killed_before_its_first_checkpoint_keeps_its_wandb_run(monkeypatch):
    crashing = ("env.id=run_probes:Spoiled", "env.kwargs={after: 20, what: error}")
    with pytest.raises(ZeroDivisionError):
        tx.train(*RUN, *crashing, "logger=wandb", "out=run")
    monkeypatch.setenv("MENDED", "1")
    tx.train("ppo", "resume=run")
    assert len({run.run_id for run in wandb_records("run")["run"]}) == 1


@pytest.mark.usefixtures("_wandb")
def test_the_values_that_wandb_agent_chooses_reach_the_config(monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
    from wandb.sdk.lib.config_util import save_config_file_from_dict

    chosen = {"optim.lr": 1e-5, "model": {"hidden": [4, 4]}, "target_kl": None}
    chosen |= {"normalize.returns": False, "env.id": "Acrobot-v1"}
    asked = {key: {"value": value} for key, value in chosen.items()}
    save_config_file_from_dict("wandb/chosen.yaml", asked)
    monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", "wandb/chosen.yaml")
    flags = create_sweep_command_args({"args": asked})["args"]
    assert command("train", *RUN, "target_kl=1", "logger.video=false", "out=run", *flags) == 0
    cfg = values(wandb_records("run")["run"][0].config.update)
    assert cfg["optim"]["lr"] == 1e-5
    assert "kwargs" not in cfg["logger"]
    saved = saved_config(Path("run"))
    assert (saved.model.hidden, saved.target_kl, saved.env.id) == ([4, 4], None, "Acrobot-v1")
    assert saved.normalize.returns is False


@pytest.mark.slow
def test_wandb_logs_offline_while_its_server_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {"WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        variables |= {"WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40, "HOME": str(Path.cwd())}
        patience = "logger.kwargs.settings.init_timeout=3"
        ended = run(*TRAIN, *RUN, "logger=wandb", patience, "out=run", env=os.environ | variables)
    assert ended.returncode == 0, ended.stderr
    assert "W&B logs offline" in ended.stderr
    assert len(wandb_records("run")["history"]) >= 4


def test_tensorboard_shows_each_row_once_after_a_crash(monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    crashing = ("env.id=run_probes:Spoiled", "env.kwargs={after: 50, what: error}")
    with pytest.raises(ZeroDivisionError):
        tx.train(*RUN, *crashing, "logger=tensorboard", "out=run")
    monkeypatch.setenv("MENDED", "1")
    result = tx.train("ppo", "resume=run")
    board = events.EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in board.Scalars("loss_critic")] == [32, 64, 96, 128]
    for name in ("loss_critic", "eval_return"):
        assert {event.step: event.value for event in board.Scalars(name)} == logged(result, name)


def test_mlflow_keeps_one_run_across_a_stop(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    store = f"sqlite:///{tmp_path}/store.db"
    private = (f"logger.kwargs.tracking_uri='{store}'", "ray.runtime_env.env_vars.KEY=hunter2")
    with signalled_at(96):
        tx.train(*RUN, "logger=mlflow", *private, "out=run")
    client = mlflow.MlflowClient(store)
    experiment = [client.get_experiment_by_name("torchrl-ext").experiment_id]
    assert [run.info.status for run in client.search_runs(experiment)] == ["KILLED"]
    result = tx.train("ppo", "resume=run")
    (run,) = client.search_runs(experiment)
    assert (run.info.status, run.data.params["env.id"]) == ("FINISHED", "CartPole-v1")
    assert not {store, "hunter2"} & set(run.data.params.values())
    history = client.get_metric_history(run.info.run_id, "eval_return")
    assert {point.step: point.value for point in history} == logged(result, "eval_return")
    assert_same_run("run", tx.train(*RUN).dir)


@pytest.mark.parametrize("failing", ["__init__", "log", "close"])
def test_a_tracker_that_fails_costs_one_line(monkeypatch, capsys, failing):
    monkeypatch.setattr(TRACKERS["tensorboard"], failing, lambda *_: 1 / 0)
    assert list(tx.train(*RUN, "logger=tensorboard").metrics.frames) == [32, 64, 96, 128]
    assert capsys.readouterr().err.count("metrics.csv still gets every row") == 1


def test_training_does_not_wait_for_a_tracker_that_hangs(monkeypatch):
    def hang_until_the_end(*_):
        while not Path("run/result.json").exists():
            time.sleep(0.01)

    monkeypatch.setattr(TRACKERS["tensorboard"], "log", hang_until_the_end)
    assert tx.train(*RUN, "logger=tensorboard", "out=run").frames == 128


@pytest.mark.parametrize("name", ["tensorboard", "mlflow"])
def test_a_missing_extra_names_its_install_command(monkeypatch, name):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n, *a: n != name and find(n, *a))
    with pytest.raises(tx.UsageError, match=rf"pip install .*\[{name}\]"):
        tx.train(*RUN, f"logger={name}")
    assert list(Path().iterdir()) == []
