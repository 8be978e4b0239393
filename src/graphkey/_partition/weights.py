"""Turns a model's weights into inputs, so that its code no longer depends on them."""

from graphkey._graph.model import Model, Node, Port, Value
from graphkey._graph.tensor import Tensor

_WEIGHT_DTYPES = frozenset({"float16", "float32", "float64", "int8", "uint8"})
# Their constants decide shapes, which a compiler has to know.
_SHAPING = frozenset({"Resize", "Upsample", "OneHot", "Range", "NonMaxSuppression"})
_BIASED_BY_INT32 = frozenset({"QLinearConv", "DequantizeLinear"})


def separate_weights(model: Model) -> dict[Value, Tensor]:
    """Each use gets an input of its own, as weights that are equal today need not stay so.

    Scalars stay: they are exponents, limits and epsilons, and code is much faster for knowing them.
    """
    weights: dict[Value, Tensor] = {}

    def as_input(node: Node, value: Value) -> Value:
        tensor, name = value.tensor, node.operator.name
        if tensor is None or not tensor.shape or not tensor.count or name in _SHAPING:
            return value
        if tensor.dtype not in _WEIGHT_DTYPES and (
            tensor.dtype != "int32" or name not in _BIASED_BY_INT32
        ):
            return value
        stand_in = Value(value.name)
        weights[stand_in] = tensor
        return stand_in

    graphs = [model.graph]
    for graph in graphs:
        for node in graph.nodes:
            node.inputs = [as_input(node, value) for value in node.inputs]
            graphs += () if node.operator.binds_by_name else node.subgraphs
    used = {value for graph in model.graph.walk() for node in graph.nodes for value in node.inputs}
    for graph in graphs:
        graph.constants = [value for value in graph.constants if value in used]
    model.graph.inputs += [Port(value, tensor.type) for value, tensor in weights.items()]
    return weights
