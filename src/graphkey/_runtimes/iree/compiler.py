"""Prepares an ONNX model for IREE's importer, and runs the compiler."""

from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from iree.compiler import ir, tools
from iree.compiler.extras import onnx_importer

from graphkey._models.graph.model import Model
from graphkey._models.onnx.encoder import Encoder
from graphkey._models.onnx.growth import check_inferable
from graphkey._models.onnx.inference import graphs_in, upgraded
from graphkey.plugin import Request


def compile_model(request: Request, entry_point: str, flags: list[str], output: Path) -> None:
    proto = _prepared(request.read_model())
    # The entry point is named after the graph, which an equivalent model may call anything.
    proto.graph.name = entry_point
    info = onnx_importer.ModelInfo(proto)
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    with request.temporary_folder() as scratch:
        with open(path := str(scratch / "model.mlirbc"), "wb") as file:
            module.write_bytecode(file)
        tools.compile_file(path, output_file=str(output), input_type="onnx", extra_args=flags)


def _prepared(model: Model) -> Any:
    """onnx's passes copy the model several times and stop at 2 GB, so the weights join last."""
    check_inferable(model)
    for graph in model.graphs():
        for tensor in graph.tensors():
            tensor.sparse = None
    for port in model.graph.inputs:
        if port.default:  # a module has no optional inputs
            port.value.tensor = port.default
            model.graph.constants.append(port.value)
    model.graph.inputs = [port for port in model.graph.inputs if not port.default]
    model.ir_version = max(model.ir_version, 4)

    encoder = Encoder(model, "elsewhere")
    proto = onnx.load_from_string(encoder.to_bytes())
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    proto = onnx.shape_inference.infer_shapes(upgraded(proto), data_prop=True)

    _widen_casts(proto)
    blobs = dict(encoder.external)
    for message in graphs_in(proto):
        for stored in message.initializer:
            if stored.external_data:
                [offset] = (entry.value for entry in stored.external_data if entry.key == "offset")
                stored.raw_data = blobs[int(offset)].whole()
                stored.ClearField("external_data")
                stored.ClearField("data_location")
    return proto


def _widen_casts(proto: Any) -> None:
    """IREE takes a float to uint8 as if to int8, and so stops at 127, unless by way of int32."""
    graphs, narrow, wide = graphs_in(proto), onnx.TensorProto.UINT8, onnx.TensorProto.INT32
    described = (info for g in graphs for info in (*g.input, *g.value_info, *g.output))
    types = {info.name: info.type for info in described}
    for graph in graphs:
        for at, node in reversed(list(enumerate(graph.node))):
            result = types.get(node.output[0]) if node.op_type in ("Cast", "CastLike") else None
            if result and result.tensor_type.elem_type == narrow:
                between = graph.value_info.add(name=f"{node.output[0]} as int32", type=result)
                between.type.tensor_type.elem_type = wide
                first = onnx.helper.make_node("Cast", node.input[:1], [between.name], to=wide)
                node.input[0] = between.name
                graph.node.insert(at, first)
