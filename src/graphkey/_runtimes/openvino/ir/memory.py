"""An `openvino.Model` as the IR that would be saved for it, with its weights left in place."""

import os
from typing import Any

import openvino

from graphkey._base.blob import MemoryBlob, Stored
from graphkey._base.digest import encode
from graphkey._models.formats.source import IN_MEMORY
from graphkey.plugin import ModelError, Source, one_line, temporary_folder

# The layers that one was made from, and where a constant lay in its file.
_HARMLESS = ("fused_names_0", "WeightlessCacheAttribute_0")


def serialize(model: Any) -> Source:
    """The siblings are `.0`, `.1` and so on for the constants, or else `.bin`, and `.unsaved`."""
    operations = model.get_ordered_ops()
    constants = [each for each in operations if isinstance(each, openvino.op.Constant)]
    siblings: dict[str, Stored]
    with temporary_folder() as folder:
        xml, weights = folder / "model.xml", folder / "model.bin"
        _save(model, xml, os.devnull)
        text = xml.read_bytes()
        # Python reaches neither the constants inside a loop or a branch, nor the bytes of strings.
        if text.count(b' type="Const" ') == len(constants) and b'_type="string"' not in text:
            siblings = {f".{at}": _bytes_of(each) for at, each in enumerate(constants)}
        else:
            _save(model, xml, weights)
            text, siblings = xml.read_bytes(), {".bin": MemoryBlob(weights.read_bytes())}
    siblings[".unsaved"] = MemoryBlob(_unsaved(operations, text))
    # Hints go by the main file's bytes, and a file with the same XML has other companions.
    return Source(IN_MEMORY, text + b"<!-- in memory -->", siblings=siblings, original=model)


def _save(model: Any, xml: object, weights: object) -> None:
    try:
        openvino.serialize(model, str(xml), str(weights))
    except RuntimeError as error:
        raise ModelError(f"OpenVINO cannot serialize the model: {one_line(error)}") from error


def _bytes_of(constant: Any) -> MemoryBlob:
    return MemoryBlob(constant.data.reshape(-1).view("uint8").data)


def _unsaved(operations: list[Any], text: bytes) -> bytes:
    """The `rt_info` of operations that saving leaves out, and that a compiler may still read."""
    holders: dict[str, list[tuple[int, Any]]] = {}
    for at, operation in enumerate(operations):
        info = operation.get_rt_info()
        # Counted first, as each iteration ends in a C++ exception, which is slow.
        if len(info) > sum(name in info for name in _HARMLESS):
            for name, held in info.items():
                if name not in _HARMLESS:
                    holders.setdefault(name, []).append((at, held))
    found = (
        f"{at} {name!r} {_plain_value(held)!r}"
        for name, each in sorted(holders.items())
        if text.count(encode(f'<attribute name="{name.removesuffix("_0")}"')) != len(each)
        for at, held in each
    )
    return encode("\n".join(found))


def _plain_value(held: Any) -> object:
    """What Python has set. OpenVINO's own marks have no value that Python can read."""
    try:
        return getattr(held, "value", held)
    except TypeError:
        return None
