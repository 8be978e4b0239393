"""Moves each large tensor of a saved model into a file of its own, which entries can share."""

import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkey._base.blob import FileBlob
from graphkey._models.onnx.schema import CLASSES

# A file costs a `stat` at each start and a request in each transfer, whatever its size.
LEAST_BYTES = 64 * 1024
_ALIGNMENT, _PAGE = 64, 4096
# The entry of a packed form: a kernel's key, then "|offset;length;checksum" for each buffer.
_PACKED = re.compile(rb"\|(\d+);(\d+);")


def split_weights(model_path: Path, data_name: str) -> None:
    """The small tensors stay together, in a file of the old name."""
    folder, model = model_path.parent, CLASSES["Model"].FromString(model_path.read_bytes())
    if not (folder / data_name).exists():
        return
    whole = (folder / data_name).rename(folder / "unsplit")
    # For each new file, the ranges to copy into it: from where, to where, and how much.
    files: dict[str, list[tuple[int, int, int]]] = {data_name: []}

    def move(tensor: Any) -> None:
        entries = {entry.key: entry for entry in tensor.external_data}
        size = int(entries[b"length"].value)
        packed = [entry for key, entry in entries.items() if key.startswith(b"prepacked_")]
        size += sum(int(n) for entry in packed for _, n in _PACKED.findall(entry.value))
        name = data_name.replace(".", f"-{len(files)}.") if size >= LEAST_BYTES else data_name
        ranges, alignment = files.setdefault(name, []), _ALIGNMENT if name == data_name else _PAGE

        def place(offset: bytes, length: bytes) -> bytes:
            end = ranges[-1][1] + ranges[-1][2] if ranges else 0
            ranges.append((int(offset), -(-end // alignment) * alignment, int(length)))
            return b"%d" % ranges[-1][1]

        entries[b"location"].value = name.encode()
        entries[b"offset"].value = place(entries[b"offset"].value, entries[b"length"].value)
        for entry in packed:
            entry.value = _PACKED.sub(lambda m: b"|%s;%s;" % (place(m[1], m[2]), m[2]), entry.value)

    _visit(model.graph, data_name.encode(), move)
    _copy(whole, {folder / name: ranges for name, ranges in files.items() if ranges})
    model_path.write_bytes(model.SerializeToString())


def _visit(graph: Any, location: bytes, move: Callable[[Any], None]) -> None:
    for tensor in graph.initializer:
        if any(entry.value == location for entry in tensor.external_data):
            move(tensor)
    for index, encoded in enumerate(graph.node):
        if location in encoded:
            node = CLASSES["Node"].FromString(encoded)
            for at, attribute in enumerate(map(CLASSES["Attribute"].FromString, node.attribute)):
                for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                    _visit(inner, location, move)
                    node.attribute[at] = attribute.SerializeToString()
            graph.node[index] = node.SerializeToString()


def _copy(whole: Path, files: dict[Path, list[tuple[int, int, int]]]) -> None:
    """From the end, cutting off what is done, so that the disk never holds the weights twice."""
    steps = sorted(
        (source, to, n, path) for path, ranges in files.items() for source, to, n in ranges
    )
    needed = list(itertools.accumulate((source + n for source, _, n, _ in steps), max, initial=0))
    for path in files:
        path.touch()
    for (source, to, length, path), still_needed in zip(steps[::-1], needed[-2::-1], strict=True):
        with open(path, "r+b") as file:
            file.seek(to)
            FileBlob.at(whole).slice(source, length).write_to(file)
        if length >= LEAST_BYTES:
            os.truncate(whole, still_needed)
    whole.unlink()
