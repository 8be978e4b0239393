"""An `ExportedProgram` in memory, as the parts that torch would save. torch is loaded by now."""

import ctypes
import enum
import json
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde import serialize as serde
from torch._export.serde.union import _Union
from torch.utils import _pytree as pytree

from graphkey._base.blob import MemoryBlob, Stored
from graphkey._models.formats.source import IN_MEMORY
from graphkey.plugin import ModelError, Source, one_line


def serialize(exported: Any) -> Source:
    """No weight is read or copied here."""
    storages: dict[tuple[Any, int], tuple[str, Stored]] = {}
    weights = {}
    for name, tensor in (exported.state_dict | exported.constants).items():
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not plain or tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
            raise ModelError(f"its weight {name!r} is no plain tensor with data")
        if tensor.is_conj() or tensor.is_neg():
            raise ModelError(f"its weight {name!r} is a lazy conjugate or negative")
        storage = tensor.untyped_storage()
        place = (tensor.device, storage.data_ptr())
        path, _ = storages.setdefault(place, (f".{len(storages)}", _StorageBlob(storage)))
        meta = serde.serialize_tensor_meta(tensor)
        weights[name] = {"path_name": path, "use_pickle": False, "tensor_meta": meta}
    try:
        held = {"graphkey pt2": _program(exported), "weights": weights}
        text = json.dumps(
            held | {"storages": [path for path, _ in storages.values()]}, default=_plain
        )
    except Exception as error:
        raise ModelError(f"torch cannot serialize the program: {one_line(error)}") from error
    return Source(IN_MEMORY, text.encode(), siblings=dict(storages.values()), original=exported)


def _program(exported: Any) -> dict[str, Any]:
    serializer = serde.GraphModuleSerializer(exported.graph_signature, [])
    # Stack traces and module paths do not count, and take most of the time.
    serializer.serialize_metadata = lambda node: {}
    module = vars(serializer.serialize(exported.graph_module))
    if serializer.custom_objs:
        raise ModelError("it holds a TorchBind object")
    call = exported.module_call_graph[0].signature
    signature = {"in_spec": _spec(call.in_spec), "out_spec": _spec(call.out_spec)}
    signature |= {"inputs": [], "outputs": [], "forward_arg_names": call.forward_arg_names}
    major, minor = schema.SCHEMA_VERSION
    return {
        "graph_module": module | {"module_call_graph": [{"fqn": "", "signature": signature}]},
        "opset_version": {"aten": torch._C._get_max_operator_version()},
        "range_constraints": serde.serialize_range_constraints(exported.range_constraints),
        "schema_version": {"major": major, "minor": minor},
        "verifiers": [verifier.dialect for verifier in exported.verifiers],
        "guards_code": exported._guards_code,
    }


def _spec(spec: Any) -> Any:
    """A container that torch cannot save is described by its name, which is enough for a digest."""

    def described(node: Any) -> dict[str, Any]:
        children = [described(node.child(at)) for at in range(node.num_children)]
        kind = node.type and f"{node.type.__module__}.{node.type.__qualname__}"
        context = json.dumps(node.context, default=lambda part: type(part).__name__)
        return {"type": kind, "context": context, "children_spec": children}

    try:
        return pytree.treespec_dumps(spec)
    except (NotImplementedError, TypeError):
        return json.dumps([1, described(spec)])


def _plain(value: Any) -> Any:
    if isinstance(value, _Union):
        return {value.type: value.value}
    return value.value if isinstance(value, enum.Enum) else vars(value)


class _StorageBlob(MemoryBlob):
    """A storage's bytes. Those on a GPU are copied when they are first read."""

    __slots__ = ("_start", "_storage")

    def __init__(self, storage: Any, start: int = 0, size: int | None = None) -> None:
        self._storage, self._start = storage, start
        self.size = storage.nbytes() if size is None else size

    @property
    def data(self) -> memoryview:  # type: ignore[override]
        storage = self._storage = self._storage.cpu()
        numbers = (ctypes.c_char * self.size).from_address(storage.data_ptr() + self._start)
        return memoryview(numbers).cast("B") if self.size else memoryview(b"")

    def slice(self, offset: int, length: int) -> "_StorageBlob":
        return _StorageBlob(self._storage, self._start + offset, length)
