"""Turns a graph into the form that AOTInductor takes: tensors in, and tensors out."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from graphkey._runtimes.torch.aot.graphs import SYMBOLIC, value_of
from graphkey.plugin import Cause, UncacheableError

_SCALAR_DTYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


class Flat(NamedTuple):
    """`inputs` and `outputs` say, for each of the original graph's, how it travels.

    An input is a "tensor", a "size" that travels as the length of an empty tensor, or "unused".
    An output is a "tensor", an "item" that travels in a scalar tensor, or a list of one constant.
    """

    module: Any
    fakes: list[Any]
    inputs: list[str]
    outputs: list[Any]


def flattened(original: Any) -> Flat:
    graph = copy.deepcopy(original.graph)
    graph._codegen = torch.fx.graph.CodeGen()
    placeholders = list(graph.find_nodes(op="placeholder"))
    values = unrelated_fakes([*map(value_of, placeholders)])
    sizes = {
        size.node.expr: (node, axis)
        for node, value in zip(placeholders, values, strict=True)
        if isinstance(value, torch.Tensor)
        for axis, size in enumerate(value.shape)
        if isinstance(size, torch.SymInt)
    }
    first = next(node for node in graph.nodes if node.op != "placeholder")
    inputs, fakes = [], []
    for node, value in zip(placeholders, values, strict=True):
        node.type, kind = None, "tensor"
        if isinstance(value, torch.SymInt) and not value.node.expr.is_number:
            kind = "unused" if value.node.expr in sizes else "size"
            with graph.inserting_before(first):
                size = graph.call_function(
                    torch.ops.aten.sym_size.int, sizes.get(value.node.expr, (node, 0))
                )
            node.replace_all_uses_with(size, lambda user, size=size: user is not size)
            size.meta["val"], value = value, _carrier(value, values) if kind == "size" else value
        elif not isinstance(value, torch.Tensor):
            kind = "unused"
            replace_by_constant(node, int(value) if isinstance(value, torch.SymInt) else value)
        inputs.append(kind)
        if kind == "unused":
            graph.erase_node(node)
        else:
            node.meta = {"val": value}
            fakes.append(value)
    return Flat(*_with_tensor_outputs(original, graph, fakes, inputs))


def fake_mode_for(values: Sequence[Any]) -> Any:
    sizes = (value.node.shape_env for value in values if isinstance(value, torch.SymInt))
    found = torch._guards.detect_fake_mode(values)
    return found or torch._subclasses.FakeTensorMode(shape_env=next(sizes, None))


def unrelated_fakes(values: Sequence[Any]) -> list[Any]:
    """With no history and no shared memory, neither of which is in the key."""
    with fake_mode_for(values):
        return [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
            if isinstance(x, torch.Tensor)
            else x
            for x in values
        ]


def replace_by_constant(node: Any, constant: Any) -> None:
    for user in list(node.users):
        user.args, user.kwargs = torch.fx.node.map_arg(
            (user.args, user.kwargs), lambda each: constant if each is node else each
        )


def _with_tensor_outputs(
    original: Any, graph: Any, fakes: list[Any], inputs: list[str]
) -> tuple[Any, list[Any], list[str], list[Any]]:
    end = graph.output_node()
    outputs: list[Any] = []
    tensors = []
    for result in end.args[0]:
        value = value_of(result) if isinstance(result, torch.fx.Node) else result
        if isinstance(value, torch.Tensor):
            outputs.append("tensor")
            tensors.append(result)
        elif isinstance(value, SYMBOLIC):
            outputs.append("item")
            dtype = {"dtype": _SCALAR_DTYPES[type(value)]}
            with graph.inserting_before(end):
                tensors.append(
                    graph.call_function(torch.ops.aten.scalar_tensor.default, (result,), dtype)
                )
        elif value is None or type(value) in (bool, int, float, str):
            outputs.append([value])
        else:
            raise UncacheableError(
                f"an output of the graph is a {type(value).__name__}", Cause.RUNTIME
            )
    end.args = (tuple(tensors),)
    return torch.fx.GraphModule(original, graph), fakes, inputs, outputs


def _carrier(size: Any, values: Sequence[Any]) -> Any:
    if size < 0:
        raise UncacheableError("an integer input that varies is negative", Cause.RUNTIME)
    with fake_mode_for(values):
        return torch.empty((size, 0), dtype=torch.float32, device="cpu")
