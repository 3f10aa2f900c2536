import shlex
import signal
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
import redis
from omegaconf import OmegaConf
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from run_tools import command, contents, serving_redis, signalled_at, wait_for
from sweep_tools import TINY, jobs

import torchrl_ext as tx
from torchrl_ext.config import compose, recipe_names
from torchrl_ext.config.keys import essentials
from torchrl_ext.experiments.space import Space
from torchrl_ext.experiments.tuned_recipe import as_recipe
from torchrl_ext.recipes import Target

# An episode pays 10 times `pay`, whatever the policy does.
MOODY = (*TINY, "env.id=sweep_tools:Moody", "epochs=1", "batch_size=32", "out=study")
PAY = "env.kwargs.pay=interval(1, 2)"
QUICK = {"seeds": 1, "fresh_seeds": 1, "jobs": 1}


def space_of(*lines):
    return Space(Target.of(lines[0], None), lines[1:])


def test_hydras_sweep_syntax_gives_each_kind_of_distribution():
    space = space_of(
        *("ppo", "optim.lr=tag(log, interval(1e-5, 0.1))", "epochs=int(interval(2, 9))"),
        *("rollout_steps=range(16, 65, 16)", "model=mlp,gru", "model.hidden=[8],[8,8]"),
        *("seed=4,5", "frames=100"),
    )
    assert space.distributions == {
        "optim.lr": FloatDistribution(1e-5, 0.1, log=True),
        "epochs": IntDistribution(2, 9),
        "rollout_steps": IntDistribution(16, 64, step=16),
        "model": CategoricalDistribution(["mlp", "gru"]),
        "model.hidden": CategoricalDistribution(["[8]", "[8,8]"]),
    }
    assert (space.seeds, space.fixed) == ([4, 5], ["frames=100"])
    assert space.own_point == {"model": "mlp"}


def test_the_default_space_keeps_a_schedule_and_leaves_typed_keys_alone():
    assert list(space_of("sac", "gamma=0.5").distributions) == ["optim.lr", "batch_size", "tau"]
    assert "optim.lr.start" in space_of("ppo").distributions


@pytest.mark.slow
@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_has_a_space_whose_values_it_takes(recipe):
    assert space_of(recipe).distributions


def test_the_best_setting_is_scored_on_fresh_seeds_and_trains_from_its_file(capsys):
    assert command("tune", *MOODY, PAY, "--trials=3", "--seeds=2", "--fresh-seeds=2", "-j1") == 0
    assert "torchrl-ext train " in capsys.readouterr().out
    before = contents("study/trials")
    tuned = tx.tune(*MOODY, PAY, trials=3, seeds=2, fresh_seeds=2, jobs=1)
    assert contents("study/trials") == before
    pays = tuned.trials["params_env.kwargs.pay"]
    assert list(tuned.trials.value) == pytest.approx(list(10 * pays))
    assert jobs("study/trials/0") == ["seed=1000", "seed=1001"]
    assert tuned.scores == pytest.approx({0: 10 * pays.max(), 1: 10 * pays.max()})

    wanted = compose(*MOODY, *tuned.overrides)
    written = Target.of(tuned.config, None).configure("logger=wandb")
    assert essentials(written) == essentials(wanted) | {"recipe": "ppo_tuned"}
    assert written.logger.name == "wandb"
    assert command("train", str(tuned.config), "out=again") == 0
    assert tx.Result.read("again").eval_return == pytest.approx(10 * pays.max())
    with pytest.raises(tx.UsageError, match=r"has gamma 0\.99, not 0\.5"):
        tx.tune(*MOODY, PAY, "gamma=0.5", trials=3, seeds=2, jobs=1)


def tuned_file(recipe, *lines):
    OmegaConf.save(as_recipe(Target.of(recipe, None), lines), "tuned.yaml")
    target = Target.of("tuned.yaml", None)
    assert essentials(target.configure()) == essentials(compose(recipe, *lines)) | {
        "recipe": "tuned"
    }
    return target


def test_a_tuned_file_takes_other_groups_and_presets_and_keeps_what_was_chosen():
    tuned = tuned_file("ppo", "model=gru", "epochs=3", "batch_size=256")
    cfg = tuned.configure("model=mlp", "preset=sb3", "critic.centralized=true")
    assert (cfg.model.memory, cfg.rollout_steps, cfg.env.state) == (None, 2048, True)
    assert (cfg.epochs, cfg.batch_size) == (3, 256)


def test_a_tuned_file_drops_the_rest_of_a_schedule_that_was_replaced():
    assert "over" in compose("dqn").epsilon
    assert "over" not in tuned_file("dqn", "epsilon={start:1,end:0}").configure().epsilon


def test_the_printed_command_finds_a_script_of_ones_own(monkeypatch):
    Path("my lab").mkdir()
    Path("my lab/tuned_script.py").write_text("from torchrl_ext.sota.ppo import train\n")
    Path("my lab/mine.yaml").write_text("defaults: [ppo, _self_]\nscript: tuned_script\nown: 1\n")
    monkeypatch.setattr(sys, "path", sys.path[:])
    tuned = tx.tune("mine", *MOODY[1:], "own=2,3", trials=1, config_dir="my lab", **QUICK)
    sys.path.remove(str(Path("my lab").absolute()))
    del sys.modules["tuned_script"]
    assert command(*shlex.split(tuned.command)[1:], "out=again") == 0
    assert [f"own={OmegaConf.load('again/config.yaml').own}"] == tuned.overrides


def test_a_nan_or_an_error_fails_one_trial_and_a_restart_keeps_the_budget(capsys):
    moods = ["calm", "void", "calm", "error", "calm"]
    draws = iter(moods)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optuna.samplers.TPESampler, "sample_independent", lambda *_: next(draws))
        for budget in (3, 5):
            tuned = tx.tune(*MOODY, "env.kwargs.mood=calm,void,error", trials=budget, **QUICK)
    assert list(tuned.trials["params_env.kwargs.mood"]) == moods
    assert list(tuned.trials.state) == ["COMPLETE", "FAIL", "COMPLETE", "FAIL", "COMPLETE"]
    assert "the reactor melted" in capsys.readouterr().err


def test_a_trial_below_the_median_is_pruned_at_an_evaluation():
    draws = iter(["2", "2", "3", "3", "1", "4"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optuna.samplers.TPESampler, "sample_independent", lambda *_: next(draws))
        search = (*MOODY, "env.kwargs.pay=1,2,3,4", "frames=128", "eval.every=32")
        tuned = tx.tune(*search, trials=6, **QUICK)
    assert list(tuned.trials.state) == [*["COMPLETE"] * 4, "PRUNED", "COMPLETE"]
    assert tuned.study.trials[4].intermediate_values == {2: 10, 5: 10}
    assert not Path("study/trials/4/seed=1000/result.json").exists()
    assert tuned.score == 40


def test_an_interrupted_trial_goes_on_where_it_was(capsys):
    with signalled_at(32) as stop:
        tx.tune(*MOODY, PAY, trials=1, **QUICK)
    assert str(stop.value).endswith(f"run it again with out={Path('study').absolute()}")
    tuned = tx.tune(*MOODY, PAY, trials=1, **QUICK)
    assert "Going on from frame 32 to 64" in capsys.readouterr().err
    assert list(tuned.trials.state) == ["COMPLETE"]


def test_a_search_gives_up_when_its_first_trials_all_fail(capsys):
    assert command("tune", "ppo", "env.id=CartPol-v1", "gamma=0.9,0.99", "-j1") == 1
    errors = capsys.readouterr().err
    assert errors.count("Did you mean 'CartPole-v1'") == 5
    assert "No trial" in errors
    assert list(Path().iterdir()) == []


def test_a_search_keeps_failed_trials_that_trained():
    spoiled = ("env.id=run_probes:Spoiled", "env.kwargs={after: 20, what: error}", "log_every=32")
    with pytest.raises(tx.UsageError, match="another `out` or more trials"):
        tx.tune(*MOODY, *spoiled, "gamma=0.9,0.99", trials=1, **QUICK)
    assert Path("study/trials/0/seed=1000/config.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gama=0.9,0.99", "Did you mean 'gamma'?"),
        ("gamma=interval(0.5,2)", "gamma must be"),
        ("epochs=interval(1,10)", "int(interval(1, 10))"),
        ("gamma=tag(log,interval(0,1))", "Cannot search gamma"),
        ("--trials=0", "trials must be at least 1"),
        ("--storage=sqlite:///a.db", "give it an `out`"),
        ("--storage=nosuchdb://me:secret@localhost/a out=a", "Cannot open the storage localhost/a"),
        ("--storage=nosuchdb:///a?password=secret out=a", "Cannot open the storage nosuchdb:///a:"),
    ],
)
def test_a_mistaken_search_leaves_nothing(capsys, arguments, message):
    assert command("tune", "ppo", *arguments.split()) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "secret" not in error
    assert list(Path().iterdir()) == []


def test_a_study_in_sql_resumes_in_another_folder_of_its_name():
    for budget, out in ((1, "here/study"), (2, "there/study")):
        tuned = tx.tune(*MOODY, PAY, f"out={out}", trials=budget, storage="sqlite:///a.db", **QUICK)
    assert (len(tuned.trials), jobs("there/study/trials")) == (2, ["1"])


@pytest.fixture
def redis_url():
    with serving_redis() as url:
        yield url


def test_two_workers_share_a_study_in_redis(redis_url):
    search = (*MOODY, PAY, "out=far/study", f"--storage={redis_url}", "--trials=4", "-j1")
    Path("far").mkdir()
    Path("far/slow").touch()
    flags = ("--seeds=1", "--fresh-seeds=1", "frames=1600")
    command_line = [sys.executable, "-m", "torchrl_ext", "tune", *search, *flags]
    with subprocess.Popen(command_line, cwd="far") as other:
        wait_for(lambda: list(Path("far").glob("*.pid")), other)
        other.send_signal(signal.SIGSTOP)
        try:
            here = tx.tune(*MOODY, PAY, "frames=1600", trials=4, storage=redis_url, **QUICK)
            assert list(here.trials.state) == ["RUNNING", *["COMPLETE"] * 3]
        finally:
            Path("far/slow").unlink()
            other.send_signal(signal.SIGCONT)
        assert other.wait(120) == 0
    assert list(here.trials.state) == ["COMPLETE"] * 4
    assert (jobs("far/far/study/trials"), jobs("study/trials")) == (["0"], ["1", "2", "3"])
    assert redis.Redis.from_url(redis_url).dbsize() > 0
