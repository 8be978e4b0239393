"""Reads an `.ort` file by restating it as the ONNX model that it holds."""

from typing import Any

from graphkey._models.graph.model import MAX_NESTING, Model
from graphkey._models.graph.names import make_names_unique
from graphkey._models.onnx.reader import read_onnx
from graphkey._models.onnx.schema import CLASSES
from graphkey._models.onnx.wire import LARGE_BYTES, Skeleton
from graphkey._runtimes.onnxruntime.ort.tables import Buffer, Table
from graphkey.plugin import ModelError, Source

_STRING = 8
_FLOAT, _INT, _TEXT, _TENSOR, _GRAPH, _FLOATS, _INTS, _TEXTS, _TENSORS, _GRAPHS = range(1, 11)


def read_ort(source: Source) -> Model:
    with source.main.reader() as read:
        root = Buffer(source.main, read).root().table(1)
        if root is None:
            raise ModelError("it is a damaged .ort file: it holds no model")
        skeleton = _Restatement().model(root)
    model = read_onnx(source, skeleton)
    model.format = "ort"
    # It also holds choices of kernels and saved optimizations, which are no part of its graph.
    model.quirks |= {"saved kernels"}
    # Inlining a function, onnxruntime can give an inner value the name of an outer one.
    make_names_unique(model.graph)
    return model


class _Restatement:
    def __init__(self) -> None:
        self._skeleton = Skeleton()
        self._domains = {b""}

    def model(self, table: Table) -> Skeleton:
        message = CLASSES["Model"](
            ir_version=table.number(0, "q"),
            producer_name=table.text(2) or None,
            producer_version=table.text(3) or None,
            domain=table.text(4) or None,
            doc_string=table.text(6) or None,
        )
        if (version := table.number(5, "q")) != 2**63 - 1:
            message.model_version = version
        self._graph(table.table(7), message.graph, 0)
        if description := table.text(8):
            message.graph.doc_string = description
        for entry in table.tables(9):
            message.metadata_props.add(key=entry.text(0), value=entry.text(1))
        # onnxruntime lists every domain that it knows, used or not.
        listed = ((entry.text(0) or b"", entry.number(1, "q")) for entry in table.tables(1))
        opsets = {b"" if domain == b"ai.onnx" else domain: number for domain, number in listed}
        for domain in sorted(opsets.keys() & self._domains):
            message.opset_import.add(domain=domain, version=opsets[domain])
        self._skeleton.data = message.SerializeToString()
        return self._skeleton

    def _graph(self, table: Table | None, message: Any, depth: int) -> None:
        if table is None:
            raise ModelError("it is a damaged .ort file: a graph is missing")
        if depth > MAX_NESTING:
            raise ModelError(f"its subgraphs are nested past the limit of {MAX_NESTING} levels")
        message.SetInParent()
        types = {info.text(0): _type(info.table(2), 0) for info in table.tables(1)}
        for tensor in table.tables(0):
            self._tensor(tensor, message.initializer.add())
        for stored in table.tables(7):
            sparse = message.sparse_initializer.add(dims=stored.numbers(2, "q"))
            self._tensor(stored.table(0), sparse.values)
            self._tensor(stored.table(1), sparse.indices)
        in_order = sorted(table.tables(2), key=lambda node: node.number(4, "I"))
        nodes = [self._node(node, depth) for node in in_order]
        message.node.extend(node.SerializeToString() for node in nodes)

        outputs = table.texts(6)
        listed = {b"", *outputs}
        # The file also has types for outer values and constants, which ONNX keeps elsewhere.
        inner = [name for node in nodes for name in node.output if name not in listed]
        ports = ((message.input, table.texts(5)), (message.output, outputs))
        for infos, names in (*ports, (message.value_info, [n for n in inner if types.get(n)])):
            for name in names:
                infos.add(
                    name=name, type=[types[name].SerializeToString()] if types.get(name) else []
                )

    def _node(self, table: Table, depth: int) -> Any:
        if table.number(6, "i"):
            raise ModelError("it holds a node that a provider compiled, which has no graph")
        message = CLASSES["Node"](name=table.text(0) or b"", op_type=table.text(5) or b"")
        if description := table.text(1):
            message.doc_string = description
        if domain := table.text(2):
            message.domain = domain
            self._domains.add(domain)
        message.input.extend(table.texts(8))
        message.output.extend(table.texts(9))
        message.attribute.extend(self._attribute(item, depth) for item in table.tables(10))
        return message

    def _attribute(self, table: Table, depth: int) -> bytes:
        kind = table.number(2, "i")
        message = CLASSES["Attribute"](name=table.text(0), type=kind)
        if kind == _FLOAT:
            message.f = table.number(3, "I")
        elif kind == _INT:
            message.i = table.number(4, "q")
        elif kind == _TEXT:
            message.s = table.text(5) or b""
        elif kind == _TENSOR:
            self._tensor(table.table(6), message.t)
        elif kind == _GRAPH:
            self._graph(table.table(7), message.g, depth + 1)
        elif kind == _FLOATS:
            message.floats.extend(table.numbers(8, "I"))
        elif kind == _INTS:
            message.ints.extend(table.numbers(9, "q"))
        elif kind == _TEXTS:
            message.strings.extend(table.texts(10))
        elif kind == _TENSORS:
            for tensor in table.tables(11):
                self._tensor(tensor, message.tensors.add())
        elif kind == _GRAPHS:
            for graph in table.tables(12):
                self._graph(graph, message.graphs.add(), depth + 1)
        else:
            raise ModelError(f"it is a damaged .ort file: an attribute is of type {kind}")
        return bytes(message.SerializeToString())

    def _tensor(self, table: Table | None, message: Any) -> None:
        if table is None or table.number(6, "q", -1) >= 0:
            raise ModelError("it is a damaged .ort file, or a checkpoint: a tensor has no data")
        message.name, message.data_type = table.text(0) or b"", table.number(3, "i")
        message.dims.extend(table.numbers(2, "q"))
        if message.data_type == _STRING:
            message.string_data.extend(table.texts(5))
        elif (payload := table.payload(4)).size >= LARGE_BYTES:
            message.raw_data = self._skeleton.token_for(payload)
        else:
            message.raw_data = table.small_payload(4)


def _type(table: Table | None, depth: int) -> Any:
    body = table.table(2) if table else None
    if table is None or body is None:
        return None
    if depth > MAX_NESTING:
        raise ModelError(f"a type is nested past the limit of {MAX_NESTING} levels")
    message = CLASSES["Type"](denotation=table.text(0) or None)
    kind = table.number(1, "B")
    if kind == 1:
        message.tensor_type.elem_type = body.number(0, "i")
        if shape := body.table(1):
            message.tensor_type.shape.SetInParent()
            for dimension in shape.tables(0):
                _dimension(dimension, message.tensor_type.shape.dim.add())
    elif kind == 2 and (inner := _type(body.table(0), depth + 1)):
        message.sequence_type.elem_type.CopyFrom(inner)
    elif kind == 3 and (inner := _type(body.table(1), depth + 1)):
        message.map_type.key_type = body.number(0, "i")
        message.map_type.value_type.CopyFrom(inner)
    return message


def _dimension(table: Table, message: Any) -> None:
    if denotation := table.text(1):
        message.denotation = denotation
    value = table.table(0)
    kind = value.number(0, "b") if value else 0
    if value and kind == 1:
        message.dim_value = value.number(1, "q")
    elif value and kind == 2:
        message.dim_param = value.text(2) or b""
