import re
from pathlib import Path

import pytest

from torchrl_ext import UsageError
from torchrl_ext.config import compose
from torchrl_ext.training.trackers import group_of

RECIPE = "# Längere Läufe\ndefaults:\n  - ppo\n  - _self_\n\nepochs: 3\noptim:\n  lr: 1e-4\n"
PRESET = "# @package _global_\nepochs: 3\noptim:\n  lr: 1e-4\n"
SAVED_AS = {
    "plain": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no last newline": lambda text: text.rstrip().encode(),
    "document marker": lambda text: f"---\n{text}".encode(),
}


def write(name, content):
    path = Path("my configs", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def own(*arguments, **options):
    return compose(*arguments, config_dir="my configs", **options)


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_recipe_and_a_preset_however_they_were_saved(save):
    write("long.yaml", save(RECIPE))
    write("preset/lab.yaml", save(PRESET))
    for cfg in (own("long"), own("ppo", "preset=lab")):
        assert (cfg.epochs, cfg.optim.lr, cfg.script) == (3, 1e-4, "torchrl_ext.sota.ppo")


def test_a_preset_needs_no_header_and_can_extend_a_shipped_one():
    write("preset/lab.yaml", "defaults: [sb3, _self_]\nepochs: 3\n")
    cfg = own("ppo", "preset=lab")
    assert (cfg.epochs, cfg.rollout_steps) == (3, 2048)


def test_an_env_config_and_a_recipe_that_chooses_it():
    write("env/reactor.yaml", "id: lab:make\nnum_envs: 4\nkwargs:\n  rods: 7\n")
    write("hot.yaml", "defaults:\n  - sac\n  - override env: reactor\n  - _self_\n")
    for cfg in (own("sac", "env=reactor"), own("hot.yaml")):
        assert (cfg.env.id, cfg.env.num_envs, cfg.env.kwargs) == ("lab:make", 4, {"rods": 7})


def test_an_edited_copy_of_a_shipped_config_is_the_one_used():
    write("model/gru.yaml", "memory: gru\nmemory_size: 7\n")
    assert own("ppo", "model=gru").model.memory_size == 7


def test_folders_beside_the_configs_are_not_taken_for_groups():
    write("out/config.yaml", "seed: 0")
    write("frames/0.png", b"")
    cfg = own("ppo", "out=out/2", "frames=5")
    assert (cfg.out, cfg.frames) == ("out/2", 5)


@pytest.mark.parametrize("recipe", ["mappo", "maddpg", "masac", "qmix"])
def test_a_preset_beats_the_defaults_for_teams(recipe):
    write("preset/lab.yaml", "batch_size: 7\n")
    assert own(recipe, "preset=lab").batch_size == 7
    assert own(recipe, "preset=null").batch_size != 7


def test_an_empty_preset_changes_nothing():
    write("preset/lab.yaml", "")
    assert own("ppo", "preset=lab") == own("ppo")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "long.yaml names no script"),
        ("epochs: 3\n", "long.yaml names no script"),
        ("script: torchrl_ext.sota.ppo\n", "Start its defaults list with ppo"),
        (RECIPE.replace("  lr", "\tlr"), "long.yaml, line 8: found character"),
        (RECIPE.replace("epochs: ", "epochs:\t"), "Use spaces in place of tabs"),
        (RECIPE.encode("utf-16"), "long.yaml: save it as UTF-8"),
        (RECIPE.encode("cp1252"), "long.yaml: save it as UTF-8"),
        (RECIPE + "epochs: 4\n", "long.yaml, line 9: found duplicate key epochs"),
        (RECIPE + "seed: [1\n", "long.yaml, line 10"),
        (RECIPE + "seed: ${epochs\n", "long.yaml"),
        ("- ppo\n", "long.yaml must hold lines of `key: value`"),
        ("defaults: ppo\n", "defaults must be a list"),
        (RECIPE.replace("- ppo", "- ppp"), "ppp"),
        (RECIPE.replace("- ppo", "- long"), "includes itself"),
        (RECIPE.replace("epochs", "epoch"), "Unknown key 'epoch'. Did you mean 'epochs'?"),
        (RECIPE.replace("  lr", "lr"), "Did you mean 'optim.lr'?"),
        (RECIPE.replace("1e-4", "0,0001"), "optim.lr must be a number"),
        (RECIPE + "env: vmas\n", "env is a section"),
        (RECIPE + "eval:\n", "eval is a section"),
        (RECIPE + "env.id: Acrobot-v1\n", "Indent id under env"),
    ],
)
def test_a_mistake_in_a_file_is_named(content, message):
    write("long.yaml", content)
    with pytest.raises(UsageError, match=re.escape(message)):
        own("long")


def test_a_config_that_cannot_be_found_says_how_to_name_it():
    with pytest.raises(UsageError, match="my configs does not exist"):
        own("ppo")
    write("short.yml", RECIPE)
    write("long.yaml", RECIPE)
    with pytest.raises(UsageError, match=r"short\.yml so that it ends in \.yaml"):
        own("short")
    with pytest.raises(UsageError, match="long --config-dir my configs"):
        compose("my configs/long.yaml")


@pytest.mark.parametrize("naming", ["", "script: mine\n"])
def test_a_script_of_ones_own_has_its_own_keys_and_keeps_the_checks_of_the_rest(naming):
    write("mine.yaml", RECIPE + naming + "bonus: {start: 1, end: 0}\n")
    cfg = own("mine", "bonus=0.5", "+extra=1", "batch_size=1e2", script="mine")
    assert (cfg.script, cfg.bonus, cfg.extra, repr(cfg.batch_size)) == ("mine", 0.5, 1, "100")
    for override, message in [
        ("bonsu=1", "Did you mean 'bonus'"),
        ("+eval.evry=1", "Did you mean 'eval.every'"),
        ("epochs=0", "epochs must be"),
    ]:
        with pytest.raises(UsageError, match=message):
            own("mine", override, script="mine")


def test_a_script_with_an_env_may_use_the_names_that_language_recipes_have():
    write("mine.yaml", RECIPE + "task: {level: 1}\nhub: left\ngroup: 3\nenv: {id: Acrobot-v1}\n")
    cfg = own("mine", "task.level=2", script="mine")
    assert (cfg.task.level, cfg.hub) == (2, "left")
    assert group_of(cfg).startswith("mine-Acrobot-v1-")
