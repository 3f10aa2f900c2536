"""Choose how each hot function runs: in Python, as a recorded graph, or compiled."""

from __future__ import annotations

import contextvars
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, fx

from torchrl_ext.errors import UsageError, notify
from torchrl_ext.graph import cpu, cuda
from torchrl_ext.graph.replaying import replayer
from torchrl_ext.graph.tracing import Trace, UntraceableError, trace

Mode = Literal["eager", "traced", "compiled"]
Function = Callable[..., Mapping[Any, Tensor]]

_MODES: dict[bool | str, Mode | None] = {
    False: "eager",
    "trace": "traced",
    True: "compiled",
    "auto": None,
}

# Seconds, as measured on one machine. Only their ratios matter, and those vary little.
_TRACING_PAYS_FROM_CALLS = 100
_SAVED_PER_OPERATION = 1.2e-6
_COMPILE_FIXED, _COMPILE_PER_OPERATION = 5.0, 0.02

_for_inductor = contextvars.ContextVar("for_inductor", default=False)
_compiled: dict[str, cuda.Flat] = {}  # Even a hit in Inductor's own cache takes seconds.


def for_inductor() -> bool:
    """Whether Inductor will fuse the code that is running, so that prefused kernels only hinder."""
    return _for_inductor.get()


class Compiler:
    """Makes graphs under one `compile` setting, and remembers how each of them runs.

    With `auto`, the number of calls in `expected_calls` decides. No clock does, so the same
    config always runs the same way.
    """

    def __init__(self, setting: bool | str = "trace", device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.forced = _MODES[setting]
        self.expected_calls: dict[str, int] = {}
        self.modes: dict[str, Mode] = {}
        self._said: set[str] = set()
        if self.forced == "compiled" and not _has_cpp_compiler():
            raise UsageError("compile=true needs a C++ compiler. Install one or use compile=auto.")

    def graph(self, function: Function, name: str) -> Graph:
        return Graph(function, name, self)

    def build(self, function: Function, name: str, examples: Sequence[Tensor]) -> Function:
        mode = self.forced or self.modes.get(name)
        calls = self.expected_calls.get(name, _TRACING_PAYS_FROM_CALLS)
        examples = [example.to(self.device) for example in examples]
        if mode == "eager" or (mode is None and calls < _TRACING_PAYS_FROM_CALLS):
            return self._eager(function, name)
        try:
            recording = trace(function, examples)
            if mode is None:
                mode = "compiled" if _compiling_pays(recording, calls) else "traced"
            flat = self._compile(function, name, examples) if mode == "compiled" else None
        except UntraceableError as reason:
            self._say(f"The {name} runs uncompiled, and slower, because {reason}.")
            return self._eager(function, name)
        self.modes[name] = "compiled" if flat else "traced"
        flat = flat or replayer(recording)
        if self.device.type == "cuda":
            flat = cuda.capture(flat, examples, recording.written)
        elif cpu.has_large_products(recording.module):
            cpu.keep_freed_memory()
            flat = cpu.on_onednn(flat)
        keys = recording.keys
        return lambda *arguments: dict(zip(keys, flat(*arguments), strict=True))

    def _eager(self, function: Function, name: str) -> Function:
        self.modes[name] = "eager"
        return lambda *arguments: function(*(argument.to(self.device) for argument in arguments))

    def _compile(self, function: Function, name: str, examples: list[Tensor]) -> cuda.Flat | None:
        if not _has_cpp_compiler():
            self._say("No C++ compiler was found, so this run is not compiled.")
            return None
        token = _for_inductor.set(True)
        try:
            recording = trace(
                function, examples, cpu.DECOMPOSITIONS if self.device.type == "cpu" else None
            )
        finally:
            _for_inductor.reset(token)
        options: dict[str, Any] = {
            "fallback_random": True,  # the same random numbers as in eager mode
            "size_asserts": False,  # `Graph` has checked the shapes
            "compile_threads": 1,  # a pool takes longer to start than these graphs to compile
        }
        if self.device.type == "cpu":
            options["layout_optimization"] = cpu.has_large_convolutions(recording.module)
            cpu.inline_thin_products(recording.module)
            cpu.transpose_operands(recording.module)
            if cpu.has_large_products(recording.module):
                cpu.unfuse_biases(recording.module)
                options["pattern_matcher"] = False  # It would fuse them again.
        try:
            compiled = _inductor(recording.module, [*examples, *recording.captured], options)
        except Exception:
            if self.forced:
                raise
            self._say(f"Compiling the {name} failed, so it runs slower. compile=true shows why.")
            return None
        captured = recording.captured
        return lambda *arguments: compiled(*arguments, *captured)

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            notify(message)


class Graph:
    """`function(*tensors) -> {key: tensor}`, built on first use for each set of input shapes.

    The function may read and write other tensors in place, but whatever is not a tensor is
    fixed at its first value. The outputs are valid until the next call.
    """

    def __init__(self, function: Function, name: str, compiler: Compiler) -> None:
        self._function, self._name, self._compiler = function, name, compiler
        self._built: dict[tuple[Any, ...], Function] = {}

    def __call__(self, *arguments: Tensor) -> Mapping[Any, Tensor]:
        inputs = [argument.contiguous() for argument in arguments]
        signature = tuple([(tensor.shape, tensor.dtype) for tensor in inputs])
        built = self._built.get(signature)
        if built is None:
            built = self._compiler.build(self._function, self._name, inputs)
            self._built[signature] = built
        return built(*inputs)


def _inductor(module: fx.GraphModule, inputs: list[Any], options: dict[str, Any]) -> cuda.Flat:
    """Weights and rates are inputs, so runs that differ only in those share the result."""
    layouts = [(each.shape, each.stride(), each.dtype, each.device) for each in inputs]
    key = repr((module.code, layouts, options, torch.get_num_threads()))
    if key not in _compiled:
        with torch.no_grad():
            _compiled[key] = torch._inductor.standalone_compile(
                module,
                inputs,
                dynamic_shapes="from_example_inputs",
                options={"config_patches": options},
            )
    return _compiled[key]


def _compiling_pays(recording: Trace, calls: int) -> bool:
    operations = len(recording.module.graph.nodes)
    saved = calls * operations * _SAVED_PER_OPERATION
    return saved > _COMPILE_FIXED + operations * _COMPILE_PER_OPERATION


def _has_cpp_compiler() -> bool:
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which(os.environ.get("CXX", default)) is not None
