"""HDF5 and .npz files with a row for each step. An observation here is `[episode, t]`."""

import tempfile
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_ext import UsageError
from torchrl_ext.datasets import columns, load_dataset
from torchrl_ext.envs import Group

# Steps, and whether the episode ends in a terminal state. The time limit is 4.
EPISODES = [(2, True), (4, False), (3, True), (4, False)]


def arrays(episodes=EPISODES, without=(), **changes):
    steps = [(i, t, t == n - 1, end) for i, (n, end) in enumerate(episodes) for t in range(n)]
    episode, t, last, terminal = map(np.array, zip(*steps, strict=True))
    made = {
        "observations": np.stack([episode, t], 1).astype(np.float64),
        "next_observations": np.stack([episode, t + 1], 1).astype(np.float64),
        "actions": (t[:, None] + 0.5) / 8,
        "rewards": t + 1.0,
        "terminals": last & terminal,
        "timeouts": last & ~terminal,
    }
    known = made | {"dones": last, "episode_ids": episode, "episode_starts": t == 0}
    made |= {
        key: known[value] if isinstance(value, str) else value for key, value in changes.items()
    }
    return {key: value for key, value in made.items() if key not in without}


def load(saved, **options):
    np.savez("data.npz", **saved)
    return load_dataset("data.npz", **options)


def ends(data):
    """Each episode's steps, and whether it is terminal."""
    terminal = data.columns["next", "terminated"][data.bounds[1:] - 1, 0]
    return list(zip(np.diff(data.bounds).tolist(), terminal.tolist(), strict=True))


def test_a_whole_file_becomes_the_columns_of_a_view():
    data = load(arrays([(2, True), (1, False)]))
    assert {key: (value.dtype.name, value.tolist()) for key, value in data.columns.items()} == {
        ("observation",): ("float32", [[0, 0], [0, 1], [1, 0]]),
        ("next", "observation"): ("float32", [[0, 1], [0, 2], [1, 1]]),
        ("action",): ("float32", [[0.0625], [0.1875], [0.0625]]),
        ("next", "reward"): ("float32", [[1], [2], [1]]),
        ("is_init",): ("bool", [[True], [False], [True]]),
        ("next", "done"): ("bool", [[False], [True], [True]]),
        ("next", "terminated"): ("bool", [[False], [True], [False]]),
    }
    assert data.returns.tolist() == [3, 1]
    assert data.group.action_space == spaces.Box(-1, 1, (1,))


BOTH = ("terminals", "timeouts")
WHOLE = arrays()
SAME = {
    "columns": ({key: value.reshape(13, -1) for key, value in WHOLE.items()}, {}),
    "float flags": ({key: value.astype(np.float32) for key, value in WHOLE.items()}, {}),
    "by column": ({key: np.asfortranarray(value) for key, value in WHOLE.items()}, {}),
    "big-endian": ({key: value.astype(">f8") for key, value in WHOLE.items()}, {}),
    "capitals": ({key.title().replace("_", " "): value for key, value in WHOLE.items()}, {}),
    "short names": (arrays(without=["observations"], obs="observations"), {}),
    "pickled infos": (arrays(infos=np.array([{}] * 13)), {}),
    "dones and timeouts": (arrays(without=["terminals"], dones="dones"), {}),
    "dones without timeouts in them": (arrays(without=["terminals"], dones="terminals"), {}),
    "dones and terminals": (arrays(without=["timeouts"], dones="dones"), {}),
    "terminals and jumps": (arrays(without=["timeouts"]), {}),
    "dones and a limit": (arrays(without=BOTH, dones="dones"), {"time_limit": 4}),
    "ids and a limit": (arrays(without=BOTH, episode="episode_ids"), {"time_limit": 4}),
    "starts": (arrays(without=["timeouts"], episode_starts="episode_starts"), {}),
    "final observations in rows": (
        arrays(
            without=["next_observations"],
            observations=[[i, t] for i, (n, _) in enumerate(EPISODES) for t in range(n + 1)],
        ),
        {},
    ),
    "RLlib's names": (arrays(without=BOTH, terminateds="terminals", truncateds="timeouts"), {}),
    "old Gym's done as terminals": (arrays(terminals="dones"), {"ends": "timeout"}),
    "mapped": (WHOLE, {"memory_map": True}),
}


@pytest.mark.parametrize("way", SAME)
def test_other_ways_to_save_give_the_same_table(way):
    saved, options = SAME[way]
    data = load(saved, **options)
    assert ends(data) == EPISODES
    assert data.fingerprint == load(WHOLE).fingerprint


def test_hdf5_and_compressed_files_give_the_same_table_in_any_blocks(monkeypatch):
    expected = load(WHOLE).fingerprint
    monkeypatch.setattr(columns, "_BLOCK_BYTES", 40)
    np.savez_compressed("small.npz", **WHOLE)
    with h5py.File("d4rl.hdf5", "w") as file:
        file.update(WHOLE | {"infos/qpos": np.zeros(13), "metadata/algorithm": "SAC"})
    assert [load_dataset(f).fingerprint for f in ("small.npz", "d4rl.hdf5")] == [expected] * 2
    assert load(arrays(rewards=np.ones(13))).fingerprint != expected


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        (arrays(without=["next_observations"]), {}),
        (arrays(without=["next_observations", "timeouts"]), {"time_limit": 4}),
        (
            arrays(without=["next_observations", *BOTH], dones="terminals"),
            {"time_limit": 4, "ends": "terminal"},
        ),
        (arrays(next_observations=np.roll(WHOLE["observations"], -1, 0)), {}),
    ],
)
def test_without_final_observations_a_timeouts_step_is_left_out(saved, options, capsys):
    data = load(saved, **options)
    assert ends(data) == [(2, True), (3, False), (3, True), (3, False)]
    assert data.returns.tolist() == [3, 10, 6, 10]
    assert data.columns["next", "observation"][:5].tolist() == [
        [0, 1],
        [0, 1],
        [1, 1],
        [1, 2],
        [1, 3],
    ]
    assert "final observations of 2 episodes" in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["terminals", "dones"])
@pytest.mark.parametrize("is_shifted", [True, False])
def test_flags_that_are_never_set_do_not_hide_a_time_limit(flags, is_shifted):
    saved = arrays([(4, False)] * 2, without=[*BOTH, "next_observations"]) | {flags: np.zeros(8)}
    if is_shifted:
        saved["next_observations"] = np.roll(saved["observations"], -1, 0)
    with pytest.raises(UsageError, match="time_limit"):
        load(saved)
    assert ends(load(saved, time_limit=4)) == [(3, False)] * 2


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=5),
    st.sets(st.sampled_from(["next_observations", "timeouts"])),
    st.booleans(),
)
def test_no_transition_joins_two_episodes(drawn, without, memory_map):
    episodes = [(3, True), *((steps if terminal else 5, terminal) for steps, terminal in drawn)]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "_BLOCK_BYTES", 40)
        np.savez(path := Path(folder, "data.npz"), **arrays(episodes, without))
        data = load_dataset(path, time_limit=5, memory_map=memory_map)
    now, after = data.columns["observation",], data.columns["next", "observation"]
    goes_on = ~data.columns["next", "terminated"][:, 0]
    assert (now[:, 0] == after[:, 0]).all()
    assert (after[goes_on, 1] == now[goes_on, 1] + 1).all()
    assert (data.columns["next", "reward"][:, 0] == now[:, 1] + 1).all()
    assert [terminal for _, terminal in ends(data)] == [terminal for _, terminal in episodes]


def test_ends_that_are_worked_out_are_announced(capsys):
    assert ends(load(arrays(without=["timeouts"]))) == EPISODES
    assert "at 1 unmarked rows" in capsys.readouterr().err
    only_dones = arrays(without=BOTH, dones="dones")
    assert ends(load(only_dones, ends="terminal")) == [(steps, True) for steps, _ in EPISODES]
    assert ends(load(only_dones, ends="timeout")) == [(steps, False) for steps, _ in EPISODES]
    load(arrays(EPISODES[:3], without=BOTH, dones="dones"))
    assert "Of the 3 ends in 'dones', 3 count as terminal" in capsys.readouterr().err


def test_the_envs_time_limit_does_not_stand_in_for_flags_that_were_not_understood():
    bare = arrays([(4, False)] * 2, without=[*BOTH, "next_observations"])
    with pytest.raises(UsageError, match=r"no 'terminals'.*dataset\.ends=timeout"):
        load(bare | {"is_last": np.arange(8) == 2}, time_limit=4)
    assert ends(load(bare, time_limit=4, ends="timeout")) == [(3, False)] * 2
    with pytest.raises(UsageError, match="'timeouts' makes an episode of 8 steps"):
        load(bare | dict.fromkeys(BOTH, np.zeros(8)), time_limit=4)


def test_joined_recordings_whose_envs_reset_themselves_join_no_episodes():
    saved = arrays(next_observations=np.roll(WHOLE["observations"], -1, 0))
    saved["next_observations"][5] = [1, 4]  # The first recording stops here.
    assert ends(load(saved)) == [(2, True), (3, False), (3, True), (3, False)]
    saved["timeouts"][5] = False
    with pytest.raises(UsageError, match=r"runs on .* at 2 ends, yet breaks off at row 5"):
        load(saved)


def test_a_vector_envs_reset_steps_are_refused():
    envs = gymnasium.make_vec("CartPole-v1", 1, "sync")
    (now, _), rows = envs.reset(seed=0), []
    for _ in range(40):
        after, reward, terminated, truncated, _ = envs.step([1])
        rows.append((now[0], after[0], 1, reward, terminated, truncated))
        now = after
    saved = dict(zip(WHOLE, map(np.array, zip(*rows, strict=True)), strict=True))
    with pytest.raises(UsageError, match="reset steps"):
        load(saved)
    data = load({key: value[saved["rewards"][:, 0] != 0] for key, value in saved.items()})
    assert data.returns.tolist() == np.diff(data.bounds).tolist()


NAN = np.where(np.arange(13) == 7, np.nan, 0)
REFUSED = {
    "'dones' ends 2 episodes after 4 steps.*time_limit=4": arrays(without=BOTH, dones="dones"),
    "'terminals' but no 'timeouts'": arrays(without=["timeouts", "next_observations"]),
    "no 'terminals', 'dones' or 'timeouts'": arrays(without=BOTH),
    "'timeouts' but no 'terminals'": arrays(without=["terminals"]),
    "'terminals' is also set at all 2 'timeouts'": arrays(terminals="dones"),
    "not in the order of play": {k: v[::-1] for k, v in arrays(without=["timeouts"]).items()},
    "end in rows of zeros": {k: np.concatenate([v, 0 * v]) for k, v in WHOLE.items()},
    "no array named 'rewards'. Its arrays: observations": arrays(without=["rewards"]),
    "both 'observations' and 'states'": arrays(states="observations"),
    "'actions' has 12 rows, but 'rewards' has 13": arrays(actions=np.zeros(12)),
    "'observations' has 15 rows for 13 steps in 4": arrays(
        without=["next_observations"], observations=np.zeros((15, 2))
    ),
    r"'rewards' has shape \(13, 2\)": arrays(rewards=np.zeros((13, 2))),
    "'terminals' must hold only 0 and 1, but row 7 is nan": arrays(terminals=NAN),
    "row 7 of 'rewards' holds a NaN": arrays(rewards=NAN),
    r"'next_observations' has shape \(3,\)": arrays(next_observations=np.zeros((13, 3))),
    "'actions' holds object values": arrays(actions=np.array([None] * 13)),
    "'actions' has no rows": arrays(actions=np.zeros(0)),
    "'actions' holds whole numbers.*dataset.actions": arrays(actions=np.ones(13)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_file_is_refused_by_the_name_of_its_array(message):
    with pytest.raises(UsageError, match=message):
        load(REFUSED[message])


def test_what_is_no_dataset_is_refused():
    np.savez("whole.npz", **WHOLE)
    Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:500])
    for source, message in {"cut.npz": "whole .npz", "no.h5": "not exist", ".": "no data/"}.items():
        with pytest.raises(UsageError, match=message):
            load_dataset(source)
    with pytest.raises(UsageError, match="episode of 4 steps, beyond the time limit of 3"):
        load(arrays(without=BOTH, dones="dones"), time_limit=3)


def test_spaces_come_from_the_values_or_from_the_env(capsys):
    choices = np.arange(13) % 3 - 1
    for saved, options in ((choices, {}), (choices[:, None] * 1.0, {"actions": "discrete"})):
        data = load(arrays(actions=saved), **options)
        assert data.group.action_space == spaces.Discrete(3, start=-1)
        assert data.columns["action",][:3].tolist() == [0, 1, 2]
    seen = spaces.Box(0, 9, (2,))
    data = load(WHOLE, group=Group(seen, spaces.Box(-0.4, 0.4, (1,))))
    assert data.columns["action",].max() == np.float32(0.4)
    assert "2 values of 'actions' are clipped" in capsys.readouterr().err
    with pytest.raises(UsageError, match="'actions' has the value -1, but its space is Discrete"):
        load(arrays(actions=choices), group=Group(seen, spaces.Discrete(3)))


def test_a_group_of_arrays_is_a_dict_observation():
    pixels = np.arange(13, dtype=np.uint8)[:, None, None] * np.ones((16, 16), np.uint8)
    parts = {"observations/pixels": pixels, "observations/state": WHOLE["observations"]}
    data = load(arrays(without=["observations", "next_observations"]) | parts)
    assert data.columns["next", "observation", "pixels"].dtype == np.uint8
    assert data.columns["next", "observation", "pixels"][:4, 0, 0].tolist() == [1, 1, 3, 4]


def test_a_table_that_would_fill_the_memory_is_mapped(monkeypatch):
    assert not load(WHOLE).is_memory_mapped
    monkeypatch.setattr(columns, "_usable_memory", lambda: 400)
    assert load(WHOLE).is_memory_mapped
