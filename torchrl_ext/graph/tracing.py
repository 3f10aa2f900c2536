"""Record a function over tensors as one flat graph of ATen operations."""

from __future__ import annotations

import contextlib
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchrl_ext.seeding import random_state, set_random_state

aten = torch.ops.aten
_MODULE_INTERNALS = {*vars(nn.Module()), "_cache"}


class UntraceableError(Exception):
    """A recording of the function would not do what the function does."""


@dataclass
class Trace:
    """`module(*arguments, *captured)` returns the tensors that `keys` names."""

    module: fx.GraphModule
    captured: list[Tensor]
    keys: list[Any]
    written: list[Tensor]


def trace(
    function: Callable[..., Mapping[Any, Tensor]],
    arguments: Sequence[Tensor],
    decompositions: Mapping[Any, Callable[..., Any]] | None = None,
) -> Trace:
    """Record `function`, leaving tensors and random state as they were.

    Tensors that it reaches by itself (weights, optimiser state, a replay table) become inputs,
    so the recording sees later in-place changes to them.
    """
    keys: list[Any] = []

    def flat(*inputs: Tensor) -> list[Tensor]:
        with _RefuseEscapes(), _RefuseValueDependence():
            outputs = function(*inputs)
        keys[:] = outputs
        # A clone keeps an output from aliasing state that the next call changes.
        return [value.detach().clone() for value in outputs.values()]

    with _as_if_compiling():
        # Caches fill on the first call. That must not be recorded.
        with _rehearsal():
            function(*arguments)
        with _rehearsal() as written, _refuse_python_state():
            module = make_fx(flat, decompositions)(*(argument.clone() for argument in arguments))
    _drop_bookkeeping(module.graph)
    captured = _lift_captured(module)
    return Trace(fx.GraphModule(nn.Module(), module.graph), captured, keys, written)


@contextlib.contextmanager
def _rehearsal() -> Iterator[list[Tensor]]:
    """Undo every in-place write and random draw in the block. Yields the tensors written."""
    journal = _Journal()
    state = random_state()
    try:
        with journal:
            yield journal.written
    finally:
        set_random_state(state)
        for tensor, before in zip(journal.written[::-1], journal.before[::-1], strict=True):
            tensor.copy_(before)


class _Journal(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.written: list[Tensor] = []
        self.before: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for position, parameter in enumerate(func._schema.arguments):
            writes = parameter.alias_info is not None and parameter.alias_info.is_write
            # Batch norm changes its statistics without saying so in its schema.
            if writes or parameter.name in ("running_mean", "running_var"):
                value = args[position] if position < len(args) else kwargs.get(parameter.name)
                for tensor in _real_tensors(value):
                    self.written.append(tensor.data)
                    self.before.append(tensor.data.clone())
        return func(*args, **kwargs)


def _real_tensors(value: Any) -> list[Tensor]:
    return [t for t in tree_leaves(value) if type(t) in (Tensor, nn.Parameter)]


class _RefuseEscapes(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise UntraceableError(f"it calls Tensor.{func.__name__}")
        return func(*args, **(kwargs or {}))


class _RefuseValueDependence(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags:
            raise UntraceableError("it reads a tensor's value in Python (`if tensor:`, `.item()`)")
        by_position = func is aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        if torch.Tag.dynamic_output_shape in func.tags and not by_position:
            raise UntraceableError(f"the shape that {func} returns depends on the data")
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _refuse_python_state() -> Iterator[None]:
    """A recording would freeze Python's random numbers and the counters that modules keep."""

    def generators() -> tuple[Any, ...]:
        _, key, *rest = np.random.get_state()
        return random.getstate(), np.asarray(key).tobytes(), rest

    def remember(module: nn.Module, _: Any) -> None:
        entered.append(_python_state(module))

    def compare(module: nn.Module, *_: Any) -> None:
        after = _python_state(module)
        for name, before in entered.pop().items():
            if after.get(name) != before:
                raise UntraceableError(f"{type(module).__name__}.{name} changes with each call")

    entered: list[dict[str, Any]] = []
    before = generators()
    with (
        nn.modules.module.register_module_forward_pre_hook(remember),
        nn.modules.module.register_module_forward_hook(compare),
    ):
        yield
    if generators() != before:
        raise UntraceableError("it draws from Python's or NumPy's random generator")


def _python_state(module: nn.Module) -> dict[str, list[Any]]:
    def fingerprint(value: Any) -> Any:
        if isinstance(value, np.random.Generator):
            return str(value.bit_generator.state)
        if isinstance(value, random.Random):
            return value.getstate()
        if isinstance(value, np.ndarray):
            return value.tobytes()
        return repr(value) if isinstance(value, int | float | np.generic) else id(value)

    # Libraries' own modules keep caches that change nothing in their results.
    if type(module).__module__.partition(".")[0] in ("torch", "torchrl", "tensordict"):
        return {}
    own = {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}
    return {
        name: [fingerprint(leaf) for leaf in tree_leaves(value)]
        for name, value in (own | module._buffers).items()
    }


@contextlib.contextmanager
def _as_if_compiling() -> Iterator[None]:
    """Switch off the argument checks that torch and TorchRL also skip under `torch.compile`."""
    compiler: Any = torch.compiler
    has_one_flag = hasattr(compiler, "_is_compiling_flag")  # Newer torch keeps one per thread.
    with (
        mock.patch.object(compiler, "_is_compiling_flag", True)
        if has_one_flag
        else compiler._compile_session_context(),
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", r"Using lock_\(\) inside a compiled graph")
        yield


def _drop_bookkeeping(graph: fx.Graph) -> None:
    """Remove what only autograd or the profiler needed: the gradients are in the graph by now."""
    for node in reversed(graph.nodes):
        if node.target in (aten.detach.default, aten.alias.default):
            node.replace_all_uses_with(node.args[0])
        elif node.target is aten.lift_fresh_copy.default:
            node.target = aten.clone.default
        elif getattr(node.target, "namespace", None) == "profiler":
            graph.erase_node(node)
        value = node.meta.get("val")
        # The recorded stand-ins belong to unrelated fake modes, which Inductor refuses.
        node.meta = (
            {"shape": value.shape, "dtype": value.dtype} if isinstance(value, Tensor) else {}
        )
    for node in graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default, aten.expand.default):
            shape = node.args[0].meta.get("shape", ())
            if len(shape) >= 4 and node.target is not aten.expand.default:
                # A convolution's output may have another layout than it had when recorded.
                node.target = aten.reshape.default
            elif len(shape) < 4 and node.meta["shape"] == shape and shape:
                node.replace_all_uses_with(node.args[0])
    graph.eliminate_dead_code()


def _lift_captured(module: fx.GraphModule) -> list[Tensor]:
    """Turn the graph's constants into trailing inputs, one for each piece of memory."""
    graph = module.graph
    first_operation = next(node for node in graph.nodes if node.op != "placeholder")
    inputs: dict[Any, fx.Node] = {}
    captured: list[Tensor] = []
    constants = graph.find_nodes(op="get_attr")
    for node in constants:
        tensor = getattr(module, node.target).detach()
        memory = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if memory not in inputs:
            with graph.inserting_before(first_operation):
                inputs[memory] = graph.placeholder(f"captured_{len(captured)}")
            inputs[memory].meta = {"shape": tensor.shape, "dtype": tensor.dtype}
            captured.append(tensor)
        node.replace_all_uses_with(inputs[memory])
    for node in constants:
        graph.erase_node(node)
    return captured
