"""Sharing prefixes changes nothing: transformers' own forward pass is the measure."""

import math

import pytest
import torch
import transformers
from llm_tools import tiny_model

from torchrl_ext import UsageError
from torchrl_ext.llm.generation import LocalGenerator
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.weights import follow, publish

KINDS = {
    "llama": {},
    "gpt2": {"attn_pdrop": 0.5, "resid_pdrop": 0.5},
    "mistral": {"sliding_window": 3},
    "qwen3": {"tie_word_embeddings": True},
    "gemma3_text": {"sliding_window": 4, "sliding_window_pattern": 2},
}


def opened(folder=None, temperature=1.0, rank=0, precision="auto"):
    lora = {"rank": rank, "alpha": 8, "targets": "all-linear"}
    config = {"id": str(folder or tiny_model()), "precision": precision, "lora": lora}
    return LanguageModel(config, torch.device("cpu"), temperature)


def generator(model, most=6, batch_size=64):
    return LocalGenerator(model, {"max_new_tokens": most, "batch_size": batch_size})


def plain(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def plain_log_probs(network, tokens, temperature=1.0):
    logits = network(tokens[:, :-1]).logits / temperature
    picked = logits.log_softmax(-1).gather(-1, tokens[:, 1:, None])[..., 0]
    return torch.nn.functional.pad(picked, (1, 0))


def branching(seed, length=45):
    """Rows that part at any depth, one twice and one within another, trained in several turns."""
    torch.manual_seed(seed)
    tokens = torch.randint(0, 60, (9, length))
    for row in range(1, 9):
        shared = int(torch.randint(0, length, ()))
        tokens[row, :shared] = tokens[int(torch.randint(0, row, ())), :shared]
    ends = torch.randint(3, length + 1, (9, 1))
    mask = (torch.rand(9, length) < 0.5) & (torch.arange(length) < ends)
    mask[:, 0], mask[:, 2] = False, True
    tokens[7], mask[7] = tokens[0], mask[0]
    tokens[8], mask[8, 3:] = tokens[1], False
    return tokens, mask


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_log_probs_and_gradients_equal_a_plain_forward_pass(seed, kind):
    folder, (tokens, mask) = tiny_model(kind, **KINDS[kind]), branching(seed)
    model, network, weights = opened(folder, 0.7), plain(folder), torch.randn(mask.shape)
    ours, theirs = model.log_probs(tokens, mask), plain_log_probs(network, tokens, 0.7) * mask
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-5)
    gradients = [
        torch.autograd.grad((each * weights).sum(), list(owner.parameters()))
        for each, owner in ((ours, model), (theirs, network))
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_window_that_attention_is_not_told_of_is_refused_once_it_matters():
    folder = tiny_model("phimoe", sliding_window=8, num_local_experts=2)
    model, tokens, mask = opened(folder), torch.arange(10, 20)[None], torch.arange(10)[None] > 0
    expected = plain_log_probs(plain(folder), tokens[:, :9])
    torch.testing.assert_close(model.log_probs(tokens[:, :9], mask[:, :9]), expected)
    with pytest.raises(UsageError, match="at most 8 tokens"):
        model.log_probs(tokens, mask)


def test_a_shared_prompt_is_computed_once_and_logits_only_where_trained():
    model, seen = opened(), []
    for layer in (model.network.get_input_embeddings(), model.network.lm_head):
        layer.register_forward_hook(lambda _, given, out: seen.append(out.shape[1]))
    tokens = torch.tensor([[*range(10, 30), first, 7, 8] for first in (1, 2, 3, 3)])
    model.log_probs(tokens, (torch.arange(23) >= 20).expand(4, -1))
    assert seen == [20 + 3 * 2, 1 + 3 * 2]


@pytest.mark.parametrize("kind", KINDS)
def test_completions_have_the_log_probs_of_a_plain_forward_pass(kind):
    folder = tiny_model(kind, **KINDS[kind])
    model, network = opened(folder, 0.5), plain(folder)
    model.stop_tokens = list(range(12))
    prompts = [[20, 21, 22, 23, 24], [20, 21], [30], list(range(20, 60))]
    torch.manual_seed(0)
    groups = generator(model, batch_size=7).generate(prompts, 5)
    assert len({len(each.tokens) for group in groups for each in group}) > 2
    for prompt, group in zip(prompts, groups, strict=True):
        for tokens, log_probs in group:
            assert min(tokens[:-1], default=12) >= 12
            assert tokens[-1] < 12 or len(tokens) == 6
            expected = plain_log_probs(network, torch.tensor([prompt + tokens]), 0.5)
            assert log_probs == pytest.approx(expected[0, len(prompt) :].tolist(), abs=1e-4)


def test_greedy_completions_are_those_of_transformers():
    prompts, network = [[20, 21, 22], [30]], plain(tiny_model())
    groups = generator(opened()).generate(prompts, 1, greedy=True)
    for prompt, [(tokens, _)] in zip(prompts, groups, strict=True):
        expected = network.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)
        assert prompt + tokens == expected[0].tolist()


def test_tokens_are_drawn_as_often_as_the_temperature_says():
    torch.manual_seed(0)
    [group] = generator(opened(temperature=0.3), 1, 4000).generate([[20, 21]], 4000)
    chances = (plain(tiny_model())(torch.tensor([[20, 21]])).logits[0, -1] / 0.3).softmax(-1)
    counts = torch.tensor([tokens[0] for tokens, _ in group]).bincount(minlength=len(chances))
    assert ((counts - 4000 * chances).abs() < 4 * (4000 * chances).sqrt() + 2).all()


@pytest.mark.parametrize("rank", [0, 2])
def test_the_reference_stays_and_a_follower_gets_the_newest_weights(rank, tmp_path):
    model, (tokens, mask) = opened(rank=rank), branching(0, 8)
    reference, before = model.reference(), plain_log_probs(plain(tiny_model()), tokens) * mask
    follower = generator(opened(rank=rank))
    follow(tmp_path / "published", follower)
    assert follower.version is None
    for version in (9, 10, 4):  # A resumed trainer goes back.
        for weight in model.weights().values():
            weight += torch.randn_like(weight) / 20
        publish(model, tmp_path / "published", version)
        follow(tmp_path / "published", follower)
        assert follower.version == version
        now = model.log_probs(tokens, mask)
        assert torch.equal(follower.model.log_probs(tokens, mask), now)
        assert (now - before).abs().max() > 0.1
        torch.testing.assert_close(reference(tokens, mask), before)
    assert [file.name for file in (tmp_path / "published").iterdir()] == ["4.safetensors"]
    assert all(("lora" in name) == bool(rank) for name in model.weights())


def test_a_model_with_an_adapter_can_be_saved_twice(tmp_path):
    model = opened(rank=2)
    for weight in model.weights().values():
        weight += 0.1
    for name in "ab":
        model.save(tmp_path / name)
    first, second = ((tmp_path / name / "model.safetensors").read_bytes() for name in "ab")
    assert first == second != (tiny_model() / "model.safetensors").read_bytes()


def test_a_pickled_model_on_the_hub_is_refused_and_not_sent_for_conversion(monkeypatch):
    loading = transformers.modeling_utils
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(loading, "is_offline_mode", lambda: False)
    monkeypatch.setattr(loading, "cached_file", lambda *_, **__: None)
    monkeypatch.setattr(loading, "auto_conversion", lambda *_, **__: pytest.fail("It was sent."))

    def from_the_hub(name, use_safetensors, **_):
        resolve = loading._get_resolved_checkpoint_files
        return resolve(name, None, None, use_safetensors, {}, False)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", from_the_hub)
    with pytest.raises(UsageError, match=r"does not appear to have a file named model\.safe"):
        opened("someone/pickled")


def test_bfloat16_rounds_the_arithmetic_and_not_the_weights():
    model, (tokens, mask) = opened(precision="bfloat16"), branching(0)
    exact = opened().log_probs(tokens, mask)
    assert 1e-4 < (model.log_probs(tokens, mask) - exact).abs().max() < 0.1
    assert {weight.dtype for weight in model.weights().values()} == {torch.float32}
    [[(_, log_probs)]] = generator(model).generate([[20]], 1)
    assert all(map(math.isfinite, log_probs))


def test_a_model_that_would_be_trained_wrongly_is_refused(tmp_path):
    convolving = tiny_model("lfm2", layer_types=("conv", "full_attention"))
    with pytest.raises(UsageError, match="is not supported: its layers must use plain"):
        opened(convolving)
    with pytest.raises(UsageError, match="must be the folder of a causal language model"):
        opened(tmp_path)
    plain(tiny_model()).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="tokenizer"):
        opened(tmp_path)
    with pytest.raises(UsageError, match=r"A prompt of 251 tokens .* more than the 256"):
        generator(opened()).generate([[5] * 251], 1)
