"""Both recipes learn, and their runs behave as any other's."""

import json
import sys
from pathlib import Path

import pytest
import torch
import transformers
from llm_tools import first_letter, tiny_run
from run_tools import assert_same_run, command, signalled_at

import torchrl_ext as tx

QUIET = ("device=cpu", "progress=false", "eval.every=0", "checkpoint.every=0")
LORA = ("model.lora.rank=4", "optim.lr=3e-3")


@pytest.mark.parametrize(
    ("recipe", "more"), [("grpo", ()), ("grpo", LORA), ("expert_iteration", ())]
)
def test_learns_and_leaves_a_model_that_transformers_loads(train, recipe, more):
    result = train(
        recipe, *tiny_run(), "frames=2560", "prompts_per_round=8", "eval.episodes=60", *more
    )
    scores = result.metrics.eval_return.dropna()
    assert scores.iloc[0] < 0.4
    assert result.eval_return > 0.9
    assert tx.evaluate(result.dir)["eval_return"] == result.eval_return
    assert (result.dir / "model/adapter/adapter_config.json").exists() == bool(more)

    agent = tx.load(result.dir)
    network = transformers.AutoModelForCausalLM.from_pretrained(result.dir / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(result.dir / "model")
    assert not hasattr(network, "peft_config")
    for problem in first_letter().held_out(4):
        given = tokenizer.apply_chat_template(
            problem.messages, add_generation_prompt=True, return_tensors="pt"
        )
        reply = network.generate(**given, max_new_tokens=2)[0, given.input_ids.shape[1] :]
        expected = tokenizer.decode(reply, skip_special_tokens=True)
        assert agent.act(problem.prompt) == agent.act(problem.messages) == expected


@pytest.mark.parametrize(
    ("recipe", "more"), [("grpo", ("epochs=2",)), ("grpo", LORA), ("expert_iteration", ())]
)
def test_a_run_stopped_by_ctrl_c_and_resumed_equals_a_whole_one(train, recipe, more):
    settings = (*tiny_run(), *more, "frames=128", "log_every=32", "optim.lr={start: 3e-3, end: 0}")
    whole = train(recipe, *settings, "out=whole")
    with signalled_at(64):
        train(recipe, *settings, "out=split")
    assert isinstance(tx.load("split").act("a0123"), str)
    split = tx.train(recipe, "resume=split")
    assert_same_run(whole.dir, split.dir)
    for name in ("samples.jsonl", "model/model.safetensors"):
        assert (whole.dir / name).read_bytes() == (split.dir / name).read_bytes()


def test_a_finished_run_goes_on_and_its_model_starts_another(train):
    train("grpo", *tiny_run(), "frames=32", "out=first")
    second = train("grpo", *tiny_run(), *LORA, "model.id=first/model", "frames=32", "out=second")
    assert second.summary["env"] == "llm_tools:first_letter"
    saved = tx.load("second").model.weights()
    assert sum(weight.numel() for weight in saved.values()) == 4096  # the adapter alone

    assert tx.train("grpo", "resume=first", "frames=64").frames == 64
    with pytest.raises(tx.UsageError, match="first/model has changed since this run began"):
        tx.load("second")
    with pytest.raises(tx.UsageError, match="first/model has changed since this run began"):
        tx.train("grpo", "resume=second", "frames=64")


def test_commands_take_a_run_or_say_why_not(train, capsys):
    train("grpo", *tiny_run(), "frames=32", "out=run")
    assert command("eval", "run", "eval.episodes=5", "task.id=arithmetic") == 0
    assert "eval_prompts 5" in capsys.readouterr().out
    for refused in (
        ("video", "run"),
        ("export", "run"),
        ("train", "ppo", "start_from=run", "progress=false"),
    ):
        assert command(*refused) == 1
        assert "holds a language model, which acts in no env" in capsys.readouterr().err
    with pytest.raises(tx.UsageError, match="acts on text"):
        tx.load("run").act(torch.zeros(3))


def test_a_sweep_is_reported_under_its_task(capsys):
    settings = (*tiny_run()[:3], *QUIET, "frames=32", "eval.episodes=2", "out=sweep")
    assert command("train", "grpo", "-m", *settings, "kl_coeff=0,0.1") == 0
    results = [json.loads(file.read_text()) for file in Path("sweep").glob("*/result.json")]
    assert [result["updates"] for result in results] == [1, 1]
    capsys.readouterr()
    assert command("report", "sweep") == 0
    shown = capsys.readouterr().out
    assert "first_letter" in shown
    assert "kl_coeff=0.1" in shown


@pytest.mark.slow
def test_tuning_gives_a_recipe_that_trains():
    settings = (*tiny_run()[:3], *QUIET, "frames=32", "eval.episodes=2")
    tuned = tx.tune("grpo", *settings, trials=2, seeds=1, fresh_seeds=1, jobs=1)
    assert len(tuned.trials) == 2
    assert tx.train(tuned.config, *QUIET).frames == 32


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("group_size=1", "group_size must be 2 or more"),
        ("env.id=CartPole-v1", "Unknown key 'env.id'"),
        ("gamma=0.9", "Unknown key 'gamma'"),
        ("compile=true", "never compiled"),
        ("task.id=null", "Name a task"),
        ("eval.metric=eval_retrun", "Did you mean 'eval_return'"),
        ("generation.temperature=0", "must be a number above 0"),
        ("model.id=./nowhere/at/all", "must be the folder of a causal language model"),
        ("model.lora={rank: 2, alpha: 2, targets: [q_proj, vproj]}", "Did you mean 'v_proj'"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(train, override, message):
    with pytest.raises(tx.UsageError, match=message):
        train("grpo", *tiny_run(), override)
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["samples.jsonl", "published/notes.txt", "model/notes.txt"])
def test_a_users_file_in_the_folder_is_not_replaced(train, name):
    file = Path("mine", name)
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    with pytest.raises(tx.UsageError, match=f"already holds {file.parts[1]}"):
        train("grpo", *tiny_run(), "out=mine")
    assert file.read_text() == "mine"


def test_expert_iteration_says_when_no_reply_was_good_enough(train, capsys):
    result = train("expert_iteration", *tiny_run(), "frames=32", "reward_above=1")
    assert result.summary["updates"] == 0
    assert "no reply beat reward_above=1" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("torchrl_ext.llm.", "torchrl_ext.sota.grpo")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torchrl_ext.llm.agent", None)
    with pytest.raises(tx.UsageError, match="needs the 'llm' extra"):
        tx.train("grpo")
