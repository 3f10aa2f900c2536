"""Generating through an OpenAI-compatible server, here one on loopback around a tiny model."""

import functools
from pathlib import Path

import pytest
import torch
from task_tools import completions_api, json_server, spelling_tokenizer

from torchrl_ext import UsageError
from torchrl_ext.llm.remote import RemoteGenerator
from torchrl_ext.llm.rollouts import play
from torchrl_ext.llm.tasks import Problem
from torchrl_ext.llm.tasks.generated import hints

KEY = "sk-not-a-real-key"


@functools.cache
def network():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(spelling_tokenizer()), num_hidden_layers=1, **sizes)
    return LlamaForCausalLM(config)


def api(dialect="vllm"):
    return completions_api(network(), spelling_tokenizer(), dialect)


def remote(address, **options):
    return RemoteGenerator(address, spelling_tokenizer(), max_new_tokens=3, **options)


def replying(**choice):
    return lambda path, body: (200, {"choices": [{"index": 0, **choice}]})


@pytest.mark.parametrize("dialect", ["vllm", "older vllm"])
def test_tokens_and_log_probabilities_are_the_servers_own(dialect):
    with json_server(api(dialect)) as (address, seen):
        groups = play(hints(tries=2), [Problem("a", 500), Problem("bc", 500)], remote(address), 2)
    assert [group.policy_version for group in groups] == [None, None]
    for group in groups:
        for tokens, mask, given in zip(
            group.tokens, group.masks, group.inference_logprobs, strict=True
        ):
            of_all = network()(torch.tensor([tokens])).logits[0].log_softmax(-1)
            trained = [place for place, label in enumerate(mask) if label != -100]
            expected = [of_all[place - 1, tokens[place]].item() for place in trained]
            assert [given[place] for place in trained] == pytest.approx(expected, abs=1e-5)
    assert [path for path, _, _ in seen] == ["/v1/models", "/v1/completions", "/v1/completions"]
    assert seen[1][2].items() >= {"model": "tiny", "top_p": 1, "top_k": -1, "n": 2}.items()


def test_a_server_that_knows_only_text(capsys):
    with json_server(api("text")) as (address, seen):
        (group,) = play(hints(tries=2), [Problem("a", 500)], remote(f"{address}/v1/"), 2)
    assert group.inference_logprobs is None
    assert [body["prompt"] for _, _, body in seen[2:3]] == [["<user>a<end>\n<assistant>"]]
    assert len(seen) == 4  # Token ids are offered once.
    assert capsys.readouterr().err.count("gives no token ids") == 1


@pytest.mark.parametrize(("reason", "text"), [("stop", "ok<end>"), ("length", "ok")])
def test_text_gets_its_stop_token_back(reason, text):
    with json_server(replying(text="ok", finish_reason=reason)) as (address, _):
        [[completion]] = remote(address, model="m").generate([[1]], 1)
    assert spelling_tokenizer().decode(completion.tokens) == text


def test_log_probabilities_at_another_temperature_are_not_trusted():
    with json_server(api()) as (address, _):
        [[completion]] = remote(address, temperature=0.7).generate([[1]], 1)
    assert completion.tokens
    assert completion.logprobs is None


def test_a_busy_server_is_asked_again():
    statuses, answer = [429, 503], api()
    with json_server(lambda *call: (statuses.pop(), {}) if statuses else answer(*call)) as (url, _):
        assert len(remote(url, model="tiny").generate([[1], [2]], 3)[1]) == 3


def test_a_key_is_sent_only_where_it_is_asked_for(monkeypatch):
    Path("netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with json_server(api()) as (address, seen):
        remote(address)
        remote(address, key_variable="OPENAI_API_KEY")
        with (
            json_server(lambda *_: (307, f"{address}/v1/models")) as (other, _),
            pytest.raises(UsageError, match="answers 307"),
        ):
            remote(other, key_variable="OPENAI_API_KEY")
    assert [headers["Authorization"] for _, headers, _ in seen] == [None, f"Bearer {KEY}"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda *_: (401, f"Bad key {KEY}"), "refuses the key"),
        (lambda *_: (400, f"Too long for {KEY}"), r"answers 400: .*Too long for \*\*\*"),
        (lambda *_: (500, KEY), "answers 500"),
        (lambda *_: (200, "Welcome"), "does not answer as OpenAI's API does"),
        (lambda *_: (200, {"choices": []}), "gave 0 of 1 completions"),
        (replying(text="ok", token_ids=[1, 2]), "another tokenizer"),
    ],
)
def test_a_servers_failure_is_named_without_the_key(monkeypatch, answer, message):
    monkeypatch.setenv("KEY", KEY)
    with json_server(answer) as (address, _), pytest.raises(UsageError, match=message) as caught:
        remote(address, model="m", key_variable="KEY", patience=0).generate([[1]], 1)
    assert KEY not in str(caught.value)


def test_a_key_in_the_wrong_place_is_not_repeated():
    with json_server(api()) as (address, seen):
        for url, variable in [
            (address, KEY),
            (f"{address}?key={KEY}", None),
            (address.replace("//", f"//me:{KEY}@"), None),
        ]:
            with pytest.raises(UsageError, match="--key-env") as caught:
                remote(url, key_variable=variable)
            assert KEY not in str(caught.value)
    assert seen == []
