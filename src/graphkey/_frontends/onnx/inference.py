"""The types of a graph's inner values, from ONNX's shape inference."""

import contextlib
from dataclasses import replace
from typing import Any

import onnx
import onnx.version_converter

from graphkey._frontends.onnx.schema import CLASSES
from graphkey._frontends.onnx.types import read_type
from graphkey._frontends.onnx.writer import to_bytes
from graphkey._graph.copy import Copier
from graphkey._graph.layout import Layout
from graphkey._graph.model import Model, Node, Value
from graphkey._graph.types import ValueType
from graphkey._identity.digests import Identity

# Shapes that a graph computes are followed only in later opsets, and IREE needs those as well.
_LOWEST_OPSET = 17


def upgraded(proto: Any) -> Any:
    """The model in a recent opset, if onnx can convert it. Values keep their names."""
    imported = [entry.version for entry in proto.opset_import if not entry.domain]
    if imported and imported[0] < _LOWEST_OPSET and not proto.functions:
        errors = (
            RuntimeError,
            onnx.version_converter.ConvertError,
            onnx.shape_inference.InferenceError,
        )
        with contextlib.suppress(*errors):
            return onnx.version_converter.convert_version(proto, _LOWEST_OPSET)
    return proto


def graphs_in(proto: Any) -> list[Any]:
    graphs = [proto.graph]
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return graphs


def infer_types(identity: Identity) -> dict[Value, ValueType]:
    """Infers on a canonical copy without its weights, so that no disguise changes the answer."""
    model, graph = identity.model, identity.model.graph

    def order(layout: Layout) -> list[Node]:
        # A dead node inside a live one can read a dead value, which then has to come first.
        return layout.after_operands(identity.ordered(layout))

    copier = Copier(order, prefix="graphkey/")
    copy = copier.graph(identity.layout, graph.inputs, order(identity.layout), graph.outputs)
    copier.annotate(copy, graph)
    # What can be overridden says nothing of a shape.
    copy.inputs = [replace(port, default=None) for port in copy.inputs]
    bare = Model("onnx", copy, max(model.ir_version, 4), model.opsets, model.functions)
    try:
        proto = upgraded(onnx.load_from_string(to_bytes(bare, "absent")))
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}

    by_name: dict[str, ValueType] = {}
    parsed: dict[bytes, ValueType] = {}
    for message in graphs_in(inferred):
        for info in (*message.input, *message.value_info, *message.output):
            encoded = info.type.SerializeToString()
            if encoded not in parsed:
                parsed[encoded] = _without_made_up_names(
                    read_type(CLASSES["Type"].FromString(encoded))
                )
            by_name[info.name] = parsed[encoded]
    return {
        value: by_name[copied.name]
        for value, copied in copier.copies.items()
        if copied.name.startswith("graphkey/") and copied.name in by_name
    }


def _without_made_up_names(found: ValueType) -> ValueType:
    shape = found.shape and tuple(None if str(s).startswith("unk__") else s for s in found.shape)
    return replace(found, shape=shape, inner=found.inner and _without_made_up_names(found.inner))
