"""Faster graphs on a CPU. No measure here changes what a graph computes."""

from __future__ import annotations

import ctypes
import functools
import platform
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten

# Multiply-adds from which oneDNN's faster kernels outweigh its ten microseconds of set-up.
_LARGE_PRODUCT = 2_000_000
# Beyond this many terms, a library's blocked kernel beats a fused loop.
_LARGEST_INLINED = 1_000_000
# Images from which faster convolutions repay moving the channels of inputs and weights last.
_LARGE_BATCH = 128


def _products(graph: fx.Graph) -> Iterator[tuple[fx.Node, tuple[int, int, int]]]:
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.addmm.default, aten.bmm.default):
            left, right = (operand.meta["shape"] for operand in node.args[-2:])
            yield node, (left[-2], left[-1], right[-1])


def has_large_products(module: fx.GraphModule) -> bool:
    return any(m * k * n >= _LARGE_PRODUCT for _, (m, k, n) in _products(module.graph))


def has_large_convolutions(module: fx.GraphModule) -> bool:
    convolutions = module.graph.find_nodes(op="call_function", target=aten.convolution.default)
    return any(node.meta["shape"][0] >= _LARGE_BATCH for node in convolutions)


def inline_thin_products(module: fx.GraphModule) -> None:
    """Write products with a side of one as sums, which Inductor fuses with their neighbours."""
    graph, call = module.graph, module.graph.call_function
    for node, (m, k, n) in list(_products(graph)):
        if node.kwargs or 1 not in (m, k, n) or m * k * n > _LARGEST_INLINED:
            continue
        *bias, left, right = node.args
        with graph.inserting_before(node):
            rows = call(aten.unsqueeze.default, (left, -1))
            columns = call(aten.unsqueeze.default, (right, -3))
            product = call(aten.sum.dim_IntList, (call(aten.mul.Tensor, (rows, columns)), [-2]))
            if bias:
                product = call(aten.add.Tensor, (product, bias[0]))
        node.replace_all_uses_with(product)
        graph.erase_node(node)
    module.recompile()


def transpose_operands(module: fx.GraphModule) -> None:
    """Compute `(a @ b).mT` as `b.mT @ a.mT`: an ensemble's gradients then lie as its weights do."""
    graph, call = module.graph, module.graph.call_function
    for node in graph.find_nodes(op="call_function", target=aten.transpose.int):
        product = node.args[0]
        if (
            product.target is aten.bmm.default
            and len(product.users) == 1
            and node.args[1:] == (1, 2)
        ):
            with graph.inserting_before(product):
                flipped = [call(aten.transpose.int, (side, 1, 2)) for side in product.args[::-1]]
            for side, original in zip(flipped, product.args[::-1], strict=True):
                batch, rows, columns = original.meta["shape"]
                side.meta["shape"] = (batch, columns, rows)
            product.args, product.meta = tuple(flipped), node.meta
            node.replace_all_uses_with(product)
            graph.erase_node(node)
    module.recompile()


def unfuse_biases(module: fx.GraphModule) -> None:
    """A large `addmm` first copies its bias to every row. Added after, it fuses with the ReLU."""
    graph = module.graph
    for node, _ in list(_products(graph)):
        if node.target is aten.addmm.default and not node.kwargs:
            bias, *operands = node.args
            with graph.inserting_before(node):
                product = graph.call_function(aten.mm.default, tuple(operands))
            product.meta = dict(node.meta)
            node.target, node.args = aten.add.Tensor, (product, bias)
    module.recompile()


def _layer_norm(
    values: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """In two passes. Inductor's one-pass variance is several times slower on short rows."""
    dims = list(range(-len(shape), 0))
    mean = values.mean(dims, keepdim=True)
    centered = values - mean
    inverse_std = ((centered * centered).mean(dims, keepdim=True) + eps).rsqrt()
    result = centered * inverse_std if weight is None else centered * inverse_std * weight
    return result if bias is None else result + bias, mean, inverse_std


DECOMPOSITIONS = {aten.native_layer_norm.default: _layer_norm}


def on_onednn(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function`'s products on oneDNN, which uses AVX-512 on AMD cores where MKL does not."""
    return _allowing_bfloat16(function) if _onednn_keeps_float32() else function


def _allowing_bfloat16(function: Callable[..., Any]) -> Callable[..., Any]:
    # Torch sends float32 products to oneDNN only when it may round them. Without AMX it does not.
    settings: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]

    def run(*args: Any) -> Any:
        before = settings.fp32_precision
        settings.fp32_precision = "bf16"
        try:
            return function(*args)
        finally:
            settings.fp32_precision = before

    return run


@functools.cache
def _onednn_keeps_float32() -> bool:
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or torch.cpu._is_amx_tile_supported():
        return False
    # Every bit of the mantissa must survive a product with the identity.
    probe = torch.rand(256, 256, generator=torch.Generator().manual_seed(0))
    return torch.equal(_allowing_bfloat16(torch.mm)(probe, torch.eye(256)), probe)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each update's buffers to the system and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 256 << 20)
