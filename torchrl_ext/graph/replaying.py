"""Run a recorded graph with less work around each operation. The results stay the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from torchrl_ext.graph.tracing import Trace

aten = torch.ops.aten

_VIEWS = (
    aten.t.default,
    aten.transpose.int,
    aten.permute.default,
    aten.view.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.expand.default,
    aten.select.int,
    aten.slice.Tensor,
)
# These have a method or function of the same name and arguments, whose parser is twice as fast.
_METHODS = (
    *(view for view in _VIEWS if view is not aten.slice.Tensor),
    *(aten.reshape.default, aten.clone.default, aten.gather.default, aten.argmax.default),
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor, aten.div.Scalar),
    *(aten.add_.Tensor, aten.mul_.Tensor, aten.copy_.default, aten.neg.default, aten.exp.default),
    *(aten.log.default, aten.sqrt.default, aten.tanh.default, aten.relu.default),
    *(aten.sigmoid.default, aten.mean.default, aten.sum.default, aten.sum.dim_IntList),
    *(aten.clamp.default, aten.clamp_min.default, aten.mm.default, aten.addmm.default),
    aten.bmm.default,
)
_FUNCTIONS = (
    *(aten.cat.default, aten.stack.default, aten.where.self, aten._log_softmax.default),
    *(aten.rand.default, aten.randn.default),
)


def replayer(recording: Trace) -> Callable[..., Sequence[Tensor]]:
    """A function of the recording's own arguments."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(recording.module.graph, {}))
    constants = _hoist_views(graph, recording.captured)
    for node in graph.nodes:
        if node.target in _METHODS and isinstance(node.args[0], fx.Node):
            node.op, node.target = "call_method", node.target.overloadpacket.__name__
        elif node.target in _FUNCTIONS:
            node.target = getattr(torch, node.target.overloadpacket.__name__)
    forward = fx.GraphModule(nn.Module(), graph).forward

    def replay(*arguments: Tensor) -> Sequence[Tensor]:
        with torch._C._AutoDispatchBelowADInplaceOrView():  # The gradients are in the graph.
            return forward(*arguments, *constants)

    return replay


def _hoist_views(graph: fx.Graph, captured: Sequence[Tensor]) -> list[Tensor]:
    """Make each view of a captured tensor, such as a weight's transpose, once and pass it in."""
    inputs = graph.find_nodes(op="placeholder")
    known: dict[fx.Node, Any] = dict(zip(inputs[::-1], captured[::-1], strict=False))
    known, last = dict(reversed(known.items())), inputs[-1] if inputs else None
    for node in list(graph.nodes):
        if node.target in _VIEWS and node.args[0] in known and not _is_reshaped_in_place(node):
            with graph.inserting_after(last):
                last = graph.placeholder(f"hoisted_{len(known)}")
            known[last] = node.target(known[node.args[0]], *node.args[1:], **node.kwargs)
            node.replace_all_uses_with(last)
            graph.erase_node(node)
    return list(known.values())


def _is_reshaped_in_place(node: fx.Node) -> bool:
    return any(torch.Tag.inplace_view in getattr(user.target, "tags", ()) for user in node.users)
