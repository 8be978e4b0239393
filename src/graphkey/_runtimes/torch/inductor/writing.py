"""One of Dynamo's graphs as bytes, with its inputs' types and sizes and none of their values."""

import copy
from typing import Any

import torch
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from graphkey._runtimes.torch import operators
from graphkey._runtimes.torch.inductor.call import Call
from graphkey._runtimes.torch.inductor.graph import HAD_A_VALUE, NOTES
from graphkey.plugin import Cause, UncacheableError, one_line

# The rest of a node's notes refer to the program: its tensors, classes and files.
_NOTES = frozenset([*NOTES, HAD_A_VALUE, "ac_graph_id", "unbacked_bindings"])


def graph_bytes(call: Call) -> bytes:
    if call.held() or call.takes_lists():
        raise UncacheableError("its graph is bound to particular tensors", Cause.STATE)
    if operators.brought_by(call.nodes(), call.inputs):
        raise UncacheableError(
            "its graph runs code of the program's, which another process lacks", Cause.CODE
        )
    known = torch._guards.TracingContext.get().fake_mode.shape_env
    options = Options(ops_filter=None, node_metadata_key_filter=_NOTES.__contains__)
    try:
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return bytes(GraphPickler.dumps((known, _bare(call.graph), call.fakes()), options))
    except Exception as error:
        raise UncacheableError(
            f"its graph cannot be written down: {one_line(error, 200)}", Cause.RUNTIME
        ) from None


def read_graph(data: bytes) -> tuple[Any, Any, list[Any]]:
    """A fake mode, and in it the graph and its inputs."""
    mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv(tracked_fakes=[]))
    _, graph, fakes = GraphPickler.loads(data, mode)
    for each in graph.modules():
        each.recompile()
    # Only in a graph of Dynamo's does AOTAutograd tell the weights from the other inputs.
    graph.meta["dynamo_compile_id"], graph._param_name_to_source = None, {}
    for node in graph.graph.find_nodes(op="placeholder"):
        node._dynamo_source = None
    return mode, graph, fakes


def _bare(module: Any) -> Any:
    """A copy without what Dynamo has hung on it."""
    inner = {name: _bare(each) for name, each in module.named_children()}
    tensors = {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}
    graph = copy.deepcopy(module.graph)
    for node in graph.nodes:
        node.meta[HAD_A_VALUE] = "example_value" in node.meta
    return torch.fx.GraphModule(inner | tensors, graph)
