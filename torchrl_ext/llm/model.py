"""A causal language model from transformers, whole or with a LoRA adapter."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn

from torchrl_ext.errors import UsageError, missing_extra, unknown
from torchrl_ext.graph import cpu
from torchrl_ext.llm.prefixes import ATTENTION, PrefixTree, refuse_unless_exact
from torchrl_ext.plain_data import from_config

LogProbs = Callable[[Tensor, Tensor], Tensor]


class LanguageModel(nn.Module):
    """Samples and is scored at one `temperature`, so that training sees the policy that acted.

    `config` is the `model` section. Weights are kept in float32, whatever the `precision`
    of the arithmetic: a small step would be rounded away in bfloat16.
    """

    def __init__(
        self, config: Mapping[str, Any], device: torch.device, temperature: float = 1.0
    ) -> None:
        super().__init__()
        self.config, self.device, self.temperature = from_config(config), device, temperature
        if (folder := Path(self.config["id"]).expanduser()).is_dir():
            self.config["id"] = str(folder.absolute())
        precision, lora = self.config["precision"], self.config["lora"]
        has_fast_halves = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        self._halves = has_fast_halves if precision == "auto" else precision == "bfloat16"
        self.network = _load_network(self.config["id"]).to(device)
        self.tokenizer = load_tokenizer(self.config["id"])
        refuse_unless_exact(self.network, self.config["id"])
        self.origin = _fingerprint(self.network)
        text = self.network.config.get_text_config()
        self.longest: int | None = getattr(text, "max_position_embeddings", None)
        self.vocabulary: int = self.network.get_input_embeddings().num_embeddings
        ends = self.network.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id]
        self.stop_tokens = sorted(set(ends) - {None})
        if lora["rank"]:
            self.network = _adapted(self.network, lora)
        self.eval()
        if device.type == "cpu":
            cpu.keep_freed_memory()

    def log_probs(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Of each token under `mask`, given those before it, and 0 elsewhere. Pad at the end."""
        rows, positions = mask.nonzero(as_tuple=True)
        # A sequence matters only up to the token before its last trained one.
        ends = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(1).tolist()
        sequences = [row[:end] for row, end in zip(tokens.tolist(), ends, strict=True)]
        tree = PrefixTree(sequences, self.device)
        nodes, which = tree.paths[tree.rows[rows], positions - 1].unique(return_inverse=True)
        of_all = self.logits(tree, nodes).log_softmax(-1)
        picked = of_all.flatten().index_select(0, which * of_all.shape[1] + tokens[mask])
        return picked.new_zeros(mask.shape).masked_scatter(mask, picked)

    def logits(self, tree: PrefixTree, nodes: Tensor) -> Tensor:
        with self.precision():
            logits = tree.logits(self.network, nodes).float()
        return logits if self.temperature == 1 else logits / self.temperature

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """Around several calls, it also keeps the converted weights between them."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._halves)

    def reference(self) -> LogProbs:
        """`log_probs` of the model as it was loaded. Ask before it is trained or resumed."""
        if self.config["lora"]["rank"]:
            return torch.no_grad()(self.network.disable_adapter()(self.log_probs))
        return torch.no_grad()(copy.deepcopy(self).log_probs)

    def weights(self) -> dict[str, Tensor]:
        """Those that training changes. The rest come from `model.id` again."""
        named = self.network.named_parameters()
        return {name: weight.detach() for name, weight in named if weight.requires_grad}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        own = self.weights()
        if {k: v.shape for k, v in own.items()} != {k: v.shape for k, v in weights.items()}:
            raise UsageError(f"The saved weights are not those of model.id={self.config['id']}.")
        for name, weight in own.items():
            weight.copy_(weights[name])

    def refuse_other_origin(self, origin: str) -> None:
        if origin != self.origin:
            raise UsageError(f"model.id={self.config['id']} has changed since this run began.")

    def save(self, folder: Path | str) -> None:
        """As transformers loads it. An adapter is merged in for good, and also kept in adapter/."""
        with _without_bars():
            if hasattr(self.network, "merge_and_unload"):
                self.network.save_pretrained(Path(folder, "adapter"), save_embedding_layers=False)
                self.network = self.network.merge_and_unload()
            self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


def load_tokenizer(name: str) -> Any:
    with _naming_the_model(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # made up, for want of its files
        raise UsageError(f"model.id={name} has no tokenizer. Save one in the same folder.")
    return tokenizer


def _load_network(name: str) -> Any:
    """No pickle is opened, and no code that comes with a model is run."""
    # Or transformers would have a bot open a pull request on a pickled model, and load from that.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "true")
    with _naming_the_model(name), _without_bars():
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            dtype=torch.float32,
            attn_implementation=ATTENTION,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    network, report = loaded
    if hasattr(network, "peft_config"):
        raise UsageError(f"model.id={name} is an adapter. Name a whole model, such as RUN/model.")
    if missing := sorted(report["missing_keys"]):
        raise UsageError(f"model.id={name} has no weights for {missing[0]}.")
    return network


@contextlib.contextmanager
def _naming_the_model(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise UsageError(
            f"model.id={name} must be the folder of a causal language model and its tokenizer, or "
            f"its name on the Hugging Face Hub. {str(error).strip().splitlines()[0]}"
        ) from None


def _fingerprint(network: nn.Module) -> str:
    """Of a sample of every weight, which any training would change."""
    samples = [each.detach().flatten()[:: each.numel() // 64 + 1] for each in network.parameters()]
    return hashlib.sha256(torch.cat(samples).cpu().numpy().tobytes()).hexdigest()


def _adapted(network: Any, lora: Mapping[str, Any]) -> Any:
    try:
        import peft
    except ModuleNotFoundError:
        raise missing_extra("LoRA", "llm") from None

    rank, targets = lora["rank"], lora["targets"]
    layers = [f".{name}" for name, _ in network.named_modules()]
    for target in () if targets == "all-linear" else targets:
        if not any(layer.endswith(f".{target}") for layer in layers):  # PEFT would skip it.
            names = {layer.rpartition(".")[2] for layer in layers}
            raise unknown("layer in model.lora.targets", target, filter(str.isidentifier, names))
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=lora["alpha"], target_modules=targets
    )
    try:
        return peft.get_peft_model(network, config)
    except ValueError as error:
        raise UsageError(f"model.lora.targets={targets}: {str(error).splitlines()[0]}") from None


@contextlib.contextmanager
def _without_bars() -> Iterator[None]:
    """Those of reading and writing weights. A download keeps its own."""
    before = transformers.logging.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(before)
