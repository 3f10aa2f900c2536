"""A tiny language model and its tokenizer, built on the spot, and a task that it can learn."""

import functools
import string
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers

from torchrl_ext.llm.tasks import Problem, Task

END = "<|end|>"
_CHARACTERS = string.digits + string.ascii_letters + " \n+-*=?.,:"
_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_FOLDER = tempfile.TemporaryDirectory(prefix="tiny-models-")
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
}


def tiny_tokenizer(characters=_CHARACTERS):
    """One token for each character."""
    special = [END, "<|user|>", "<|assistant|>", "<|system|>", "<|unknown|>"]
    vocabulary = {token: index for index, token in enumerate([*special, *characters])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token=special[-1]))
    core.decoder = tokenizers.decoders.Fuse()
    core.add_special_tokens(special)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=END, pad_token=END, chat_template=_TEMPLATE
    )


@functools.cache
def tiny_model(kind="llama", characters=_CHARACTERS, **settings):
    """The folder of a model with seeded random weights, for `model.id`."""
    tokenizer = tiny_tokenizer(characters)
    ids = {"vocab_size": len(tokenizer), "eos_token_id": 0, "bos_token_id": 0, "pad_token_id": None}
    settings = {k: list(v) if isinstance(v, tuple) else v for k, v in settings.items()}
    config = transformers.AutoConfig.for_model(kind, **SIZES | ids | settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = transformers.AutoModelForCausalLM.from_config(config)
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def first_letter():
    """Reply with the word's first letter. The best constant reply is right a third of the time."""

    def draw(rng):
        word = "".join(rng.choices("abc", k=1) + rng.choices("0123", k=4))
        return Problem(word, word[0])

    return Task(draw, lambda problem, reply: float(reply[:1] == problem.answer))


def tiny_run():
    """Overrides for `grpo` or `expert_iteration` on `first_letter`."""
    return (
        f"model.id={tiny_model(characters='abc0123')}",
        "task.id=llm_tools:first_letter",
        "generation.max_new_tokens=2",
        "optim.lr=3e-3",
        "threads=1",
    )
