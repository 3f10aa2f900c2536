"""Run a function over tensors as one graph. Only this package touches torch's compiler APIs."""

from torchrl_ext.graph.compiler import Compiler, Graph, Mode, for_inductor
from torchrl_ext.graph.leaves import assembled

__all__ = ["Compiler", "Graph", "Mode", "assembled", "for_inductor"]
