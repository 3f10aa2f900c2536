"""Every family of recipes against every fault. `-m ""` runs all of it, and not one family alone."""

import functools
import random
import re
import shutil
import signal
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import victims
from fault_cases import FAMILIES
from omegaconf import OmegaConf
from run_tools import assert_same_run, contents, logged_frames, saved_frames, untimed_rows

import torchrl_ext as tx
from torchrl_ext.training import checkpoints

KILLS, QUICK_FAMILY = 20, "off-policy"
FOLDER = Path("mes essais/été 数 (1)")


class Trial:
    """A family's unbroken run, and runs in `FOLDER` that have to end as it did."""

    def __init__(self, family, whole):
        self.family, self.whole, self.inner = family, whole / "run", FOLDER / family.inner
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(whole)
            self._overrides = [
                each.replace("dataset=", f"dataset={whole}/") for each in family.overrides()
            ]
            status, said = self.start(victims.listing_changes, folder=self.whole).end()
        assert status == 0, said
        lines = (line.split(" ", 2) for line in said.splitlines() if line.startswith("change "))
        self.changes = [(action, name) for _, action, name in lines]

    def start(self, fate=None, *details, folder=FOLDER, overrides=()):
        """Resumes the run in `folder`, if one got as far as writing its config."""
        arguments = (*self._overrides, f"out={folder}")
        if (folder / "config.yaml").exists():
            arguments = (f"resume={folder}",)
        fate = fate and functools.partial(fate, folder, *details)
        return victims.Victim((self.family.recipe, *arguments, *overrides), fate)

    def finish(self, is_exact=True):
        status, said = self.start().end()
        assert status == 0, said
        self.assert_whole(is_exact)
        return said

    def assert_whole(self, is_exact=True):
        whole, unit = self.whole / self.family.inner, self.family.unit
        assert logged_frames(self.inner) == list(
            range(self.family.first_row * unit, 9 * unit, unit)
        )
        assert logged_frames(FOLDER) == logged_frames(self.whole)
        assert list(FOLDER.rglob("*.partial")) == []
        assert saved_frames(self.inner) == saved_frames(whole)
        ours, theirs = tx.Result.read(self.inner).summary, tx.Result.read(whole).summary
        assert ours["updates"] == theirs["updates"] > 0
        if is_exact and self.family.is_exact:
            assert_same_run(self.inner, whole)
            for name in ("samples.jsonl", "model/model.safetensors"):
                if (whole / name).exists():
                    assert (self.inner / name).read_bytes() == (whole / name).read_bytes()
            assert untimed_rows(self.inner) == untimed_rows(whole)
            assert untimed_rows(FOLDER) == untimed_rows(self.whole)
            assert (ours["eval_return"], ours["best"]) == (theirs["eval_return"], theirs["best"])

    def assert_nothing_lost(self, saved_before):
        """Each file under a checkpoint's name is whole, and the newest is no older than before."""
        for path in FOLDER.rglob("*.pt"):
            checkpoints.read(path)
        assert saved_frames(self.inner)[:1] >= saved_before[:1]


def families(keep=lambda family: True):
    return [
        pytest.param(name, marks=() if name == QUICK_FAMILY else pytest.mark.slow)
        for name, family in FAMILIES.items()
        if keep(family)
    ]


@pytest.fixture(scope="module")
def trials(request, tmp_path_factory):
    chosen = (getattr(item, "callspec", None) for item in request.session.items)
    names = {spec.params.get("trial") for spec in chosen if spec} & FAMILIES.keys()
    with victims.server(names):
        yield functools.cache(lambda name: Trial(FAMILIES[name], tmp_path_factory.mktemp("whole")))


@pytest.fixture(params=families())
def trial(request, trials):
    return trials(request.param)


def test_a_run_killed_at_random_moments_resumes_to_the_same_end(trial):
    """A run is killed again and again until it finishes, and then another one starts."""
    draw, kills, while_saving, before_any_save = random.Random(0), 0, 0, 0
    first_save = next(i for i, (_, name) in enumerate(trial.changes) if ".pt" in name)
    while kills < KILLS:
        saved, changes = saved_frames(trial.inner), draw.randrange(len(trial.changes) // 3)
        if not kills:
            changes = draw.randrange(first_save)
        moment = [
            (changes,),
            (changes, draw.random() / 30),
            (draw.randrange(3), 0, "rename *.pt.partial"),
        ][kills % 3]
        status, said = trial.start(victims.killed, *moment).end()
        if status == 0:
            trial.assert_whole()
            shutil.rmtree(FOLDER)
            continue
        assert status == -signal.SIGKILL, said
        trial.assert_nothing_lost(saved)
        kills += 1
        while_saving += any(FOLDER.rglob("*.pt.partial"))
        before_any_save += not saved_frames(trial.inner)
    trial.finish()
    assert while_saving >= KILLS // 3
    assert before_any_save > 0
    print(f"{kills} kills: {while_saving} in a save, {before_any_save} before the first")


def test_a_disk_that_fills_at_each_file_in_turn_is_named_and_the_run_resumes(trial):
    opened = [name for action, name in trial.changes if action == "open"]
    # A file that grows has its turn near the end, when a resumed run still has rows to add.
    names = dict.fromkeys(
        name for i, name in enumerate(opened) if ".partial" in name or name not in opened[i + 1 :]
    )
    assert {"config.yaml.partial", "curve.png.partial", "result.json.partial"} < names.keys()
    for name in names:
        saved = saved_frames(trial.inner)
        status, said = trial.start(victims.out_of_room, name).end()
        path = (FOLDER / name.partition(".partial")[0]).absolute()
        assert status == 1, (name, said)
        assert said.endswith(f"Error: Could not write {path}: File too large.\n"), said
        assert "Traceback" not in said
        trial.assert_nothing_lost(saved)
    trial.finish()
    print(f"{len(names)} files")


@pytest.mark.slow
@pytest.mark.parametrize("trial", ["language"], indirect=True)
@pytest.mark.parametrize("before", ["generation_config.json", "tokenizer_config.json"])
def test_a_disk_that_fills_while_native_code_writes_the_model_is_named(trial, before):
    """Its weights and its tokenizer are each written after one of these files."""
    shutil.copytree(trial.whole, FOLDER)
    (FOLDER / "result.json").unlink()
    model = contents(FOLDER / "model")
    status, said = trial.start(victims.out_of_room, f"model.partial/{before}", 1000).end()
    assert status == 1
    assert said.endswith(f"Error: Could not write {FOLDER.absolute()}/model: File too large.\n")
    assert contents(FOLDER / "model") == model
    trial.finish()


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(trial, damage):
    last = 8 * trial.family.unit
    # Of a run with replay, the flipped byte is in the rows that only this checkpoint has.
    shutil.copytree(trial.whole, FOLDER)
    path = trial.inner / f"checkpoints/{last}.pt"
    if damage == "flipped" and (rows := list(trial.inner.glob("checkpoints/replay/*.pt"))):
        path = max(rows, key=lambda file: file.stat().st_mtime_ns)
    data = bytearray(path.read_bytes())
    data[200] ^= damage == "flipped"
    path.write_bytes(data[:-100] if damage == "truncated" else data)
    if path.parent.name == "replay":  # A finished run's replay is read only if it goes on.
        (trial.inner / "result.json").unlink()
    said = trial.finish()
    assert f"{path.absolute()} is missing or damaged. Using the checkpoint before it." in said
    assert f"Going on from frame {last * 3 // 4} to {last}." in said


def meet(trial, how, in_evaluation):
    """The env fails after the third row, which lies between two checkpoints."""
    family = trial.family
    limits = [f"{key}=4" for key in family.limits] if how == "hangs" else []
    details = (family.inner, 3 * family.unit, family.step, how, in_evaluation)
    status, said = trial.start(victims.failing, *details, overrides=limits).end()
    cause = {
        "raises": "ZeroDivisionError: the reactor melted",
        "hangs": f"within {family.limits[0 if in_evaluation else -1]}=4 s",
        "gives NaN": "Error: .*(nan|NaN)",
        "pays NaN": "Error: .*The reward holds a NaN",
    }
    assert status == 1, said
    assert re.search(cause[how], said), said
    assert ("Traceback" in said) == (how == "raises")
    assert not (FOLDER / "result.json").exists()
    for key in family.limits if limits else ():  # so that a busy machine cannot trip the rest
        config = OmegaConf.load(FOLDER / "config.yaml")
        OmegaConf.update(config, key, 300)
        OmegaConf.save(config, FOLDER / "config.yaml")


@pytest.mark.parametrize("how", ["raises", "hangs", "gives NaN"])
@pytest.mark.parametrize("trial", families(lambda family: family.trains_in_env), indirect=True)
def test_an_env_that_fails_in_training_costs_no_more_than_its_round(trial, how):
    meet(trial, how, in_evaluation=False)
    if how == "gives NaN":  # It may have spoiled the state, so the last checkpoint has to do.
        assert saved_frames(trial.inner)[0] >= 2 * trial.family.unit
    else:
        assert saved_frames(trial.inner)[0] == logged_frames(trial.inner)[-1]
    trial.finish(is_exact=how == "gives NaN")


@pytest.mark.parametrize("how", ["raises", "hangs", "gives NaN"])
def test_an_env_that_fails_in_evaluation_costs_nothing(trial, how):
    meet(trial, how, in_evaluation=True)
    assert saved_frames(trial.inner)[0] == 4 * trial.family.unit
    trial.finish()


@pytest.mark.slow
@pytest.mark.parametrize("trial", ["skills"], indirect=True)
def test_a_nan_reward_that_no_teacher_reads_is_not_reported_as_a_score(trial):
    meet(trial, "pays NaN", in_evaluation=False)
    trial.finish()


def test_of_two_processes_that_resume_one_folder_one_is_refused(trial):
    assert trial.start(victims.killed, len(trial.changes) // 2).end()[0] == -signal.SIGKILL
    before = contents(FOLDER)
    both = [trial.start(victims.held_until, "go") for _ in range(2)]
    try:
        ended = wait([each.process.sentinel for each in both], 180)
        unchanged = contents(FOLDER) == before
    finally:
        Path("go").touch()
    (refused, said), (status, _) = (
        each.end() for each in sorted(both, key=lambda each: each.process.sentinel not in ended)
    )
    assert (refused, status, unchanged) == (1, 0, True)
    assert said.endswith(f"Error: Another process is training in {FOLDER.absolute()}.\n")
    trial.assert_whole()
    tx.load(FOLDER).reset()
