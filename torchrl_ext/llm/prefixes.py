"""A batch of token sequences as a tree, so that a model computes each shared prefix once.

The model sees one row that holds every node of the tree, with no padding. Only attention needs
the sequences, so it alone lays them out again. Prompts need no marking: a group's prompt, the
system message of all groups, and completions that begin alike are all just shared prefixes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from torchrl_ext.errors import UsageError

ATTENTION = "prefix_tree"
_SHORT_BRANCH = 16  # Below this many nodes, padding costs less than another call.
_NARROW = 256  # Up to this many keys, the fused CPU kernel's products are too small for oneDNN.


class _Branches:
    """Rows whose last nodes, `asking`, attend along their `paths` from their `positions`."""

    def __init__(self, paths: Tensor, asking: Tensor, positions: Tensor) -> None:
        self._paths, self._asking, self._positions = paths, asking, positions
        self._masks: dict[tuple[Any, ...], Tensor] = {}  # one for all layers of a kind

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """From [node, head, feature] to the same for `asking`, flattened."""
        queries = _laid_out(query, self._asking)
        keys, values = _laid_out(key, self._paths), _laid_out(value, self._paths)
        rows, heads, length, features = queries.shape
        # Heads that share their keys ask as one longer row, so that no key is copied.
        queries = queries.reshape(rows, keys.shape[1], -1, features)
        mask = self._mask(heads // keys.shape[1], window, value.dtype)
        is_narrow = query.is_cpu and keys.shape[2] <= _NARROW
        with sdpa_kernel(SDPBackend.MATH) if is_narrow else contextlib.nullcontext():
            answers = scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
        return answers.reshape(rows, heads, length, -1).transpose(1, 2).flatten(0, 1)

    def _mask(self, repeats: int, window: int | None, dtype: torch.dtype) -> Tensor:
        if (kind := (repeats, window, dtype)) not in self._masks:
            width, device = self._paths.shape[1], self._paths.device
            own = self._positions.repeat(1, repeats)[:, None, :, None]
            distance = own - torch.arange(width, device=device)
            is_seen = (distance >= 0) & (distance < (window or width))
            self._masks[kind] = torch.where(is_seen, 0, -torch.inf).to(dtype)
        return self._masks[kind]


class PrefixTree:
    """Sequence `i` lies along `paths[rows[i]]`, so equal sequences share a row.

    A tree that `grows` keeps the keys and values of its nodes between calls of `logits`.
    """

    def __init__(
        self, sequences: Sequence[Sequence[int]], device: torch.device, grows: bool = False
    ) -> None:
        distinct: dict[tuple[int, ...], int] = {}
        rows = [distinct.setdefault(tuple(sequence), len(distinct)) for sequence in sequences]
        width = max(map(len, distinct))
        children: dict[tuple[int, int], int] = {}
        paths, added = [], []
        for sequence in distinct:
            path, before = [-1], len(children)
            for token in sequence:
                path.append(children.setdefault((path[-1], token), len(children)))
            paths.append(path[1:] + [0] * (width - len(sequence)))
            added.append(len(children) - before)

        def tensor(values: list[Any]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        self.rows, self.paths = tensor(rows), tensor(paths)
        self._lengths = tensor([len(sequence) for sequence in distinct])
        self._size, self._cache = len(children), DynamicCache() if grows else None
        self._prepare(tensor([token for _, token in children]), tensor(added))

    def tips(self) -> Tensor:
        """The last node of each row."""
        return self.paths.gather(1, self._lengths[:, None] - 1)[:, 0]

    def grow(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """Keep only `rows`, each with one more token. Gives their new rows."""
        pairs, new_rows = torch.stack([rows, tokens], 1).unique(dim=0, return_inverse=True)
        parents, tokens = pairs.unbind(1)
        each = torch.arange(len(parents), device=rows.device)
        self._lengths = self._lengths[parents] + 1
        self.paths = nn.functional.pad(self.paths[parents], (0, 1))[:, : int(self._lengths.max())]
        self.paths[each, self._lengths - 1] = self._size + each
        self._size += len(parents)
        self._prepare(tokens, torch.ones_like(each))
        return new_rows

    def logits(self, network: nn.Module, nodes: Tensor) -> Tensor:
        """Run the newest nodes through `network`, and give the logits that follow these of them."""
        return network(
            input_ids=self._tokens[None],
            position_ids=self._positions[None],
            attention_mask=self.paths.new_empty(1, 1, 0, 0),  # so that it builds none of its own
            cache=self._cache,
            use_cache=self._cache is not None,
            logits_to_keep=nodes - self._first,
            prefix_tree=self,
        ).logits[0]

    def attend(self, states: Sequence[Tensor], scale: float | None, window: int | None) -> Tensor:
        """`states` are the newest nodes' queries, and the keys and values of all nodes."""
        query, key, value = (each[0].transpose(0, 1) for each in states)
        answers = [each.attend(query, key, value, scale, window) for each in self._branches]
        return torch.cat(answers).index_select(0, self._places)[None]

    def _prepare(self, tokens: Tensor, added: Tensor) -> None:
        """Each row has `added` so many of the newest nodes. Rows alike in that attend together."""
        self._tokens, self._first = tokens, self._size - len(tokens)
        self._positions, self._places = torch.empty_like(tokens), torch.empty_like(tokens)
        self._branches, answered = [], 0
        sizes = (added / _SHORT_BRANCH).log2().ceil().clamp(min=0)
        for size in sizes[added > 0].unique():
            chosen = (sizes == size) & (added > 0)
            lengths, own = self._lengths[chosen, None], added[chosen, None]
            steps = torch.arange(int(own.max()), device=tokens.device)
            positions = torch.minimum(lengths - own + steps, lengths - 1)  # The last one pads.
            paths = self.paths[chosen, : int(lengths.max())]
            asking, is_real = paths.gather(1, positions) - self._first, steps < own
            self._positions[asking[is_real]] = positions[is_real]
            self._places[asking[is_real]] = answered + is_real.flatten().nonzero()[:, 0]
            self._branches.append(_Branches(paths, asking, positions))
            answered += asking.numel()


@torch.no_grad()
def refuse_unless_exact(network: Any, name: str) -> None:
    """Only attention is told of the tree, so nothing else may carry one token to the next."""
    kinds = set(getattr(network.config.get_text_config(), "layer_types", None) or ())
    tokens = torch.tensor([[1, 2, 3, 4], [1, 5, 6, 7]], device=network.device)
    tree = PrefixTree(tokens.tolist(), network.device)
    try:
        shared, plain = tree.logits(network, tree.tips()), network(tokens).logits[:, -1]
        is_exact = shared.shape == plain.shape and (shared - plain).norm() <= 1e-3 * plain.norm()
    except (RuntimeError, TypeError, ValueError, IndexError):
        is_exact = False
    if not (
        is_exact and network._supports_sdpa and kinds <= {"full_attention", "sliding_attention"}
    ):
        raise UsageError(
            f"model.id={name} is not supported: its layers must use plain or sliding-window "
            "attention, as those of Llama, Qwen 3, Mistral, Gemma 3 and GPT-2 do."
        )


def _laid_out(states: Tensor, nodes: Tensor) -> Tensor:
    """From [node, head, feature] to [row, head, position, feature]."""
    picked = states.index_select(0, nodes.flatten())
    return picked.unflatten(0, nodes.shape).transpose(1, 2)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    prefix_tree: PrefixTree | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if prefix_tree is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scale, window = options.get("scaling"), options.get("sliding_window")
    configured = getattr(getattr(module, "config", None), "sliding_window", None)
    if "sliding_window" not in options and 0 < (configured or 0) < prefix_tree.paths.shape[1]:
        raise UsageError(
            f"This model's attention does not say where its sliding window applies, so its "
            f"sequences may have at most {configured:,} tokens."
        )
    return prefix_tree.attend((query, key, value), scale, window), None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
