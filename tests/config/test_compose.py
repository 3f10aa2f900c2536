import re
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from run_tools import ROOT, run

from torchrl_ext import UsageError
from torchrl_ext.config import compose, keys, recipe_names
from torchrl_ext.config.loader import Loader
from torchrl_ext.config.rules import RULES

PRESETS = sorted((f.parent.name, f.stem) for f in ROOT.glob("configs/preset/*/*.yaml"))


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_composes_and_every_key_has_a_rule(recipe):
    assert keys.settings(compose(recipe)).keys() - RULES.keys() == {"recipe"}


@pytest.mark.parametrize(("preset", "recipe"), PRESETS)
def test_every_preset_composes(preset, recipe):
    assert compose(recipe, f"preset={preset}").recipe == recipe


@pytest.mark.parametrize("group", sorted(set(Loader().groups()) - {"preset", "agent", "task"}))
def test_every_choice_of_a_group_composes(group):
    for option in Loader().options(group):
        assert compose("sac", f"{group}={option}").recipe == "sac"


def test_a_typed_value_beats_the_preset_which_beats_the_recipe():
    cfg = compose("ppo", "batch_size=32", "preset=sb3")
    assert (cfg.batch_size, cfg.rollout_steps, cfg.optim.lr) == (32, 2048, 3e-4)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["optim.lr=3e-4"], 3e-4),
        (["optim.lr=3e-4", "optim.lr={start: 0.1, end: 0}"], {"start": 0.1, "end": 0}),
        (["preset=sb3", "optim.lr={start:0.1,end:0}"], {"start": 0.1, "end": 0}),
        (["preset=sb3", "optim.lr.start=0.1", "optim.lr.end=0"], {"start": 0.1, "end": 0}),
        (["optim.lr.over=0.5", "optim.lr={start: 0.1, end: 0}"], {"start": 0.1, "end": 0}),
        (
            ["optim.lr={start: 0.1, end: 0}", "optim.lr.shape=cosine", "+optim.lr.over=0.5"],
            {"start": 0.1, "end": 0, "shape": "cosine", "over": 0.5},
        ),
    ],
)
def test_numbers_and_schedules_replace_each_other(overrides, expected):
    assert compose("ppo", *overrides).optim.lr == expected


@pytest.mark.parametrize(
    ("override", "key", "expected"),
    [
        ("frames=1e5", "frames", 100_000),
        ("frames=200_000", "frames", 200_000),
        ("+seed=3", "seed", 3),
        ("seed=${epochs}", "seed", 10),
        ("env.kwargs.g=9.8", "env.kwargs", {"g": 9.8}),
        ("+env.kwargs.g=9.8", "env.kwargs", {"g": 9.8}),
        ("env.kwargs={a: {b: 1}}", "env.kwargs", {"a": {"b": 1}}),
        ("env.id=my_lab.envs:make", "env.id", "my_lab.envs:make"),
        ("env.id=ALE/Pong-v5", "env.id", "ALE/Pong-v5"),
        ("eval={episodes: 3}", "eval.episodes", 3),
        ("model.hidden=[32,16]", "model.hidden", [32, 16]),
        ("model.hidden.1=16", "model.hidden", [64, 16]),
        ("out=2024", "out", "2024"),
        ("out=1e3", "out", "1e3"),
        ("out=runs/seed-${seed}", "out", "runs/seed-0"),
        ("out='quoted name'", "out", "quoted name"),
    ],
)
def test_values_as_typed(override, key, expected):
    value = keys.settings(compose("ppo", override))[key]
    assert (value, type(value)) == (expected, type(expected))


@settings(derandomize=True, deadline=None, max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.text(" é数,=:()[]{}'\"\\/#*1a"))
def test_any_path_can_be_typed_without_quotes(path):
    assert compose("ppo", f"out=runs/{path}").out == f"runs/{path}"


def test_an_argument_can_be_deleted():
    assert compose("ppo", "env.kwargs={a: 1, b: 2}", "~env.kwargs.a").env.kwargs == {"b": 2}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("ppp", "Unknown recipe 'ppp'. Did you mean 'ppo'?"),
        ("base", "base.yaml names no script"),
        ("ppo framez=1", "Unknown key 'framez'. Did you mean 'frames'?"),
        ("ppo +framez=1", "Unknown key 'framez'. Did you mean 'frames'?"),
        ("ppo ++optim.learning_rate=1", "Unknown key 'optim.learning_rate'. Did you mean 'optim."),
        ("ppo lr=0.1", "Did you mean 'optim.lr'?"),
        ("ppo num_envs=4", "Did you mean 'env.num_envs'?"),
        ("ppo eval={evry:1}", "Unknown key 'eval.evry'. Did you mean 'eval.every'?"),
        ("ppo +tau=0.1", "Unknown key 'tau'"),
        ("ppo eval=3", "eval is a section. Set one of its keys: eval.episodes"),
        ("ppo modle=gru", "Did you mean 'model"),
        ("ppo model=gur", "Unknown model 'gur'. Did you mean 'gru'?"),
        ("ppo env=Hopper-v5", "use env.id=Hopper-v5"),
        ("ppo preset=mujocco", "Did you mean 'mujoco'?"),
        ("ppo logger=wnadb", "Did you mean 'wandb'?"),
        ("ppo model.activation=rleu", "Did you mean 'relu'?"),
        ("ppo gamma=1.5", "gamma must be a number from 0 to 1, not 1.5"),
        ("ppo gamma=nan", "gamma must be"),
        ("ppo frames=0", "frames must be a whole number of at least 1"),
        ("ppo frames=1M", "frames must be a whole number of at least 1, not '1M'"),
        ("ppo seed=", "seed must be"),
        ("ppo seed.x=1", "seed must be"),
        ("ppo seed=???", "seed has no value"),
        ("ppo seed=${nothing}", "nothing"),
        ("ppo model.hidden=64", "model.hidden must be a list"),
        ("ppo model.hidden.7=64", "model.hidden.7=64"),
        ("ppo optim.lr={start:0.1}  optim.lr.ends=0", "optim.lr must be"),
        ("ppo preset=sb3 optim.lr.start=0.1", "optim.lr must be"),
        ("ppo ~gamma", "The config lacks gamma"),
        ("ppo ~env.kwargs.g", "Cannot delete env.kwargs.g"),
        ("ppo seed=0,1", "Sweep over them with -m"),
        ("ppo seed", "Cannot read the override 'seed'"),
        ("ppo hydra.run.dir=here", "Choose the folder with out="),
    ],
)
def test_a_mistake_is_refused_by_name(overrides, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        compose(*overrides.split())


def test_an_override_that_is_not_text_is_refused():
    with pytest.raises(UsageError, match="as text like"):
        compose("ppo", {"seed": 1})


def test_composing_leaves_a_hydra_app_around_it_alone():
    import hydra

    with hydra.initialize_config_module("torchrl_ext.configs", version_base="1.3"):
        assert compose("ppo", "seed=2").seed == 2
        assert hydra.compose("sac").seed == 0


def test_help_and_mistakes_do_not_wait_for_torch():
    code = (
        "import sys; from torchrl_ext import cli; cli.main(['train', 'ppo', '--help']); "
        "cli.main(['list']); sys.exit('torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", code).returncode == 0
