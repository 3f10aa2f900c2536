"""Datasets that Minari wrote, and Minari's view of those that we write."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.storage import remotes

from torchrl_ext import UsageError
from torchrl_ext.datasets import Episode, load_dataset, write_dataset
from torchrl_ext.envs import Group

FORMATS = ("hdf5", "arrow", "parquet")
SEEN = spaces.Dict(
    image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    pair=spaces.Tuple([spaces.Box(-9, 9, (2, 2), np.float64), spaces.Discrete(9, start=2)]),
)
MOVES = spaces.Discrete(3, start=-1)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


def buffer(steps, terminated):
    t, is_last = np.arange(steps + 1), np.arange(steps) == steps - 1
    image = np.ones((32, 32, 3), np.uint8) * (40 * t).astype(np.uint8)[:, None, None, None]
    return EpisodeBuffer(
        observations={"image": image, "pair": (t[:, None, None] + [[0.0, 1], [2, 3]], t + 2)},
        actions=t[:-1] - 1,
        rewards=t[1:] * 0.5,
        terminations=is_last & terminated,
        truncations=is_last & (not terminated),
    )


def by_minari(name="lab/toy-v0", data_format="hdf5", **options):
    dataset = minari.create_dataset_from_buffers(
        name,
        [buffer(2, True), buffer(3, False)],
        observation_space=SEEN,
        action_space=MOVES,
        data_format=data_format,
        **options,
    )
    return Path(dataset.spec.data_path)


def edit(data, **changes):
    metadata = json.loads((data / "metadata.json").read_text()) | changes
    (data / "metadata.json").write_text(json.dumps({k: v for k, v in metadata.items() if v}))


@pytest.mark.parametrize("data_format", FORMATS)
def test_minaris_dataset_loads_by_id_and_by_path(data_format):
    data = by_minari(data_format=data_format)
    edit(data, ref_min_score=-1, ref_max_score=4)
    loaded = load_dataset("lab/toy-v0")
    columns = loaded.columns
    assert columns["observation", "pair", "1"].tolist() == [0, 1, 0, 1, 2]
    assert columns["next", "observation", "pair", "0"][1].tolist() == [[2, 3], [4, 5]]
    assert columns["next", "observation", "pair", "0"].dtype == np.float32
    assert columns["next", "observation", "image"][:, 9, 9, 0].tolist() == [40, 80, 40, 80, 120]
    assert columns["action",].tolist() == [0, 1, 0, 1, 2]
    assert columns["next", "terminated"][:, 0].tolist() == [0, 1, 0, 0, 0]
    assert columns["next", "done"][:, 0].tolist() == [0, 1, 0, 0, 1]
    assert (loaded.returns.tolist(), loaded.reference_returns) == ([1.5, 3], (-1, 4))
    for source in (data, data.parent, data / "metadata.json"):
        assert load_dataset(source, memory_map=True).fingerprint == loaded.fingerprint


@pytest.mark.parametrize("data_format", FORMATS)
def test_minari_reads_the_envs_own_values_from_what_we_write(data_format):
    image = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    observed = {
        ("observation", "image"): image,
        ("observation", "pair", "0"): np.ones((3, 2, 2), np.float32),
        ("observation", "pair", "1"): np.arange(3),
        ("action_mask",): np.eye(3, dtype=bool),
    }
    episode = Episode(observed, {("action",): np.array([0, 2])}, np.array([1.0, 2.0]), False)
    write_dataset(
        "lab/ours-v1", [episode], Group(SEEN, MOVES, masked=True), data_format=data_format
    )
    (theirs,) = minari.load_dataset("lab/ours-v1").iterate_episodes()
    assert (theirs.observations["image"] == image).all()
    assert theirs.observations["pair"][1].tolist() == [2, 3, 4]
    assert (theirs.actions.tolist(), theirs.truncations.tolist()) == ([-1, 1], [False, True])
    ours = load_dataset("lab/ours-v1").columns
    assert (ours["next", "observation", "image"] == image[1:]).all()
    assert ours["next", "action_mask"].tolist() == [[False, True, False], [False, False, True]]


def test_a_dataset_appears_whole_and_replaces_nothing():
    def failing():
        raise RuntimeError("the env broke")
        yield

    with pytest.raises(RuntimeError):
        write_dataset("new", failing(), Group(SEEN, MOVES))
    assert list(Path().iterdir()) == []
    Path("new").mkdir()
    with pytest.raises(UsageError, match="never written over"):
        write_dataset("new", failing(), Group(SEEN, MOVES))


def test_the_env_is_taken_from_the_spec():
    data = by_minari()
    edit(data, env_spec=gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=7).spec.to_json())
    expected = {"suite": "gym", "id": "Pendulum-v1", "kwargs": {"g": 3.0}, "max_steps": 7}
    assert load_dataset(data).env == expected


@pytest.mark.parametrize(
    "change",
    [
        {"id": "marker:make"},
        {"id": "marker.make"},
        {"id": "Unheard-v0", "entry_point": "marker:make"},
        {"additional_wrappers": [{"name": "W", "entry_point": "marker:make", "kwargs": {}}]},
        {"kwargs": {"env_id": "marker:Env-v0"}},
        {"kwargs": {"g": "${oc.env:HOME}"}},
    ],
)
def test_no_code_that_a_spec_names_is_run(change, monkeypatch, capsys):
    Path("marker.py").write_text("def make(): ...")
    monkeypatch.syspath_prepend(Path.cwd())
    data = by_minari()
    edit(data, env_spec=json.dumps(json.loads(gymnasium.spec("Pendulum-v1").to_json()) | change))
    assert load_dataset(data).env is None
    assert "only you can name" in capsys.readouterr().err
    edit(data, observation_space=None)
    with pytest.raises(UsageError, match="lacks 'observation_space'"):
        load_dataset(data)
    assert "marker" not in sys.modules


@pytest.mark.parametrize("suite", ["pettingzoo", "bandit", "remote", "marker"])
def test_no_suite_takes_a_files_id_for_a_module_or_a_path(suite):
    data = by_minari()
    edit(data, torchrl_ext_env={"suite": suite, "id": "marker", "kwargs": {}, "max_steps": 1})
    assert load_dataset(data).env is None


@pytest.mark.parametrize(
    ("array", "values", "message"),
    [
        ("actions", [0, 0], "'actions' of episode 1 has 2 rows"),
        ("actions", [0, 0, 2], "'actions' has the value 2"),
        ("rewards", [0, np.inf, 0], "row 3 of 'rewards'"),
        ("truncations", [True, False, True], "episode 1 goes on after"),
        ("rewards", None, "lacks 'episode_1/rewards'"),
    ],
)
def test_an_inconsistent_episode_is_refused(array, values, message):
    data = by_minari()
    with h5py.File(data / "main_data.hdf5", "a") as file:
        del file["episode_1"][array]
        if values:
            file["episode_1"][array] = values
    with pytest.raises(UsageError, match=message):
        load_dataset(data)


class FolderHub:
    """Stands in for the hub's client. Minari's own download code runs on top of it."""

    def __init__(self, folder):
        self.folder, self.downloads, self.is_broken = folder, 0, False

    def list_datasets(self, prefix):
        return [path.name for path in self.folder.glob(f"{prefix}*")]

    def get_dataset_metadata(self, name):
        return json.loads((self.folder / name / "data" / "metadata.json").read_text())

    def download_dataset(self, name, path):
        self.downloads += 1
        shutil.copytree(self.folder / name, path / name, dirs_exist_ok=True)
        if self.is_broken:
            (path / name / "data" / "main_data.hdf5").write_bytes(b"half")
            raise ConnectionError("The connection dropped.")


def test_an_id_is_downloaded_once_and_again_if_that_was_cut_short(monkeypatch):
    hub = FolderHub(Path("hub"))
    shutil.move(by_minari("toy-v0").parent, hub.folder / "toy-v0")
    monkeypatch.setitem(remotes._registry, "folder", lambda: lambda name, token: hub)
    monkeypatch.setenv("MINARI_REMOTE", "folder://hub")
    with pytest.raises(UsageError, match=r"other-v0 is not in .* Couldn't find any version"):
        load_dataset("other-v0")
    hub.is_broken = True
    with pytest.raises(UsageError, match="The connection dropped"):
        load_dataset("toy-v0")
    hub.is_broken = False
    assert [len(load_dataset("toy-v0")) for _ in range(2)] == [5, 5]
    assert hub.downloads == 2
