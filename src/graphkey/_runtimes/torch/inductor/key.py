"""The cheap key of one of Dynamo's graphs. Inside the entry, PyTorch's own keys must match too."""

import sys
from collections.abc import Mapping
from typing import Any

import torch

from graphkey._core.differences import CORRECTED, EDITED
from graphkey._runtimes.torch import context, extensions
from graphkey._runtimes.torch.inductor import gpu
from graphkey._runtimes.torch.inductor.call import Call
from graphkey._runtimes.torch.inductor.graph import GraphText
from graphkey._runtimes.torch.machine import device_name
from graphkey.plugin import Key, Reason, differences, hex_digest

REVISION = 2  # the key of revision 1 lacked some changes to torch, and the source that ran
_MOST_INPUTS_NAMED = 16
_PARTS_OF_AN_INPUT = ("type", "shape", "strides", "device", "gradient")


def key_for(call: Call, name: str, *, portable: bool) -> Key:
    devices, nodes = call.devices(), call.graph.graph.find_nodes(op="placeholder")
    seen = [node.meta.get("example_value", x) for node, x in zip(nodes, call.inputs, strict=False)]
    tensors = [(n, x) for n, x in zip(nodes, seen, strict=False) if isinstance(x, torch.Tensor)]
    inputs = [x for node, x in tensors if not _is_a_weight(node)][:_MOST_INPUTS_NAMED]
    structure = hex_digest(" ".join(_operation(node) for node in call.nodes()).encode())
    gpu.check_cacheable(devices)
    components = {
        "graph": GraphText(call.graph).digest,
        "operators": structure,
        "tensors": hex_digest(" ".join(_described(x) for _, x in tensors).encode()),
        **{f"input {at}": _described(x) for at, x in enumerate(inputs)},
        "shared memory": hex_digest(ascii(sharing(call.inputs)).encode()),
        # Stored code comes with all that was assumed of its sizes, which must be this trace's own.
        "sizes": hex_digest(call.guards().encode()) if call.sizes() else "fixed",
        "devices": " ".join(devices),
        **gpu.keyed_kernels(call.nodes()),
        "lowerings": extensions.lowering_table(),
        "decompositions": extensions.table_digest(call.named.get("decompositions") or {}),
        **context.options(devices),
        **context.target(devices, portable=portable),
    }
    return Key(components, {"name": name, "structure": structure})


def sharing(inputs: list[Any]) -> list[tuple[int, int]]:
    """Pairs of the positions of two inputs that are views of one memory."""
    first: dict[int, int] = {}
    places = (
        (first.setdefault(x.untyped_storage()._cdata, at), at)
        for at, x in enumerate(inputs)
        if isinstance(x, torch.Tensor) and torch._C._has_storage(x)
    )
    return [(one, other) for one, other in places if one != other]


def kernel_stamp(key: Key, compiler: str | None) -> str:
    """What Inductor leaves out of the names of the libraries in its own folder."""
    machine = {n: text for n, text in key.components.items() if n.startswith(("target ", "torch"))}
    return hex_digest(f"{machine} {compiler} {sys.version}".encode())


def explained(old: Mapping[str, str], new: Mapping[str, str]) -> list[Reason]:
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    if "revision" in changed:
        return [CORRECTED]
    if "operators" in changed:
        rest = [name for name in changed if name not in ("operators", "graph", "kernels")]
        return [EDITED] * (1 + len(rest))  # the more else differs, the less likely it is that entry
    if (old["sizes"] == "fixed") != (new["sizes"] == "fixed"):
        how = "are fixed" if new["sizes"] == "fixed" else "vary"
        return [Reason("shapes", f"its sizes {how} now")]
    inputs = [name for name in changed if name.startswith("input ") and name in old and name in new]
    found = []
    for name in inputs:
        parts = zip(_PARTS_OF_AN_INPUT, old[name].split(), new[name].split(), strict=True)
        part, before, after = next(each for each in parts if each[1] != each[2])
        where = " in its strides" if part == "strides" else ""
        found.append(Reason("shapes", f"{name} changed from {before} to {after}{where}"))
    vague = (*_VAGUE, *inputs, *(_OF_A_RELEASE if "version" in changed else ()))
    found += differences(*({n: t for n, t in key.items() if n not in vague} for key in (old, new)))
    return found or [reason for name, reason in _VAGUE.items() if name in changed][:1]


_OF_A_RELEASE = ("torch's source", "torch's operators", "lowerings", "decompositions")
_VAGUE = {
    "tensors": Reason("shapes", "a weight or a later input has another type or shape"),
    "shared memory": Reason("shapes", "other inputs share their memory now"),
    "sizes": Reason("shapes", "the trace assumes something else of its sizes"),
    "kernels": Reason("architecture", "one of its Triton kernels, or how that is tuned, changed"),
    "graph": Reason("options", "a constant of the graph, or a mark on one of its tensors, changed"),
}


def _described(tensor: Any) -> str:
    def joined(sizes: Any) -> str:
        return "x".join(str(size) if type(size) is int else "?" for size in sizes) or "[]"

    strided = tensor.layout is torch.strided and not tensor.is_nested
    shape, strides = (joined(tensor.shape), joined(tensor.stride())) if strided else ("?", "?")
    gradient = "requires_grad" if tensor.requires_grad else "no_grad"
    kind = str(tensor.dtype).removeprefix("torch.")
    return f"{kind} {shape} {strides} {device_name(tensor.device)} {gradient}"


def _is_a_weight(node: Any) -> bool:
    return "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())


def _operation(node: Any) -> str:
    return getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call") else ""
