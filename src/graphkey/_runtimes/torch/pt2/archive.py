"""A program's parts: its graph as JSON, and where the bytes of each weight lie."""

import contextlib
import io
import json
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphkey._base.blob import Blob, MemoryBlob, Stored
from graphkey._models.graph.tensor import Tensor, byte_size
from graphkey._models.graph.types import ELEMENT_BITS
from graphkey.plugin import ModelError, Source

MAX_UNPACKED_BYTES = 1024**3
# A view can claim any size over a few bytes.
_MAX_EXPANSION_BYTES = 256 * 1024**2
_CONFIGS = ("data/weights/{}_weights_config.json", "data/constants/{}_constants_config.json")

# The numbers of torch's serialization schema, with graphkey's names.
DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16",
    29: "float8e4m3fn", 30: "float8e5m2", 31: "float8e4m3fnuz", 32: "float8e5m2fnuz",
    33: "float8e8m0", 34: "uint32", 35: "uint64",
}  # fmt: skip
STRIDED = 7


class View(NamedTuple):
    """A tensor within a storage. Two weights with one view are tied."""

    storage: str
    dtype: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    device: str


class Archive(NamedTuple):
    program: dict[str, Any]
    views: dict[str, View]  # by the weight's path in its module
    pickled: dict[str, str]  # the storages of the weights that are Python objects
    storages: dict[str, Stored]

    def tensor(self, name: str) -> Tensor:
        if name in self.pickled:
            blob = self.storages[self.pickled[name]]
            return Tensor("uint8", (blob.size,), blob)
        view = self.views[name]
        storage, width = self.storages[view.storage], ELEMENT_BITS[view.dtype] // 8
        size = byte_size(view.dtype, view.sizes)
        steps = list(zip(view.sizes, view.strides, strict=True))
        span = size and (1 + sum((count - 1) * stride for count, stride in steps)) * width
        if min(view.offset, *view.strides, 0) < 0 or (
            size and view.offset * width + span > storage.size
        ):
            raise ModelError(f"its weight {name!r} is cut short, or was exported without data")
        data = storage.slice(view.offset * width if size else 0, span)
        dense = (math.prod(view.sizes[at + 1 :]) for at in range(len(steps)))
        if not size or all(n == 1 or s == d for (n, s), d in zip(steps, dense, strict=True)):
            return Tensor(view.dtype, view.sizes, data)
        if size > span + _MAX_EXPANSION_BYTES:
            raise ModelError(
                f"its weight {name!r} is a view that expands past the limit of 256 MiB"
            )
        return Tensor(view.dtype, view.sizes, _Gathered(data, view, width, size))


def device_name(device: Any) -> str:
    index = device.get("index")
    return str(device["type"]) + ("" if index is None else f":{int(index)}")


def is_pt2(main: Stored) -> bool:
    with contextlib.suppress(ModelError), _zip(main) as archive:
        return any(name.endswith("/archive_format") for name in archive.namelist())
    return False


def open_archive(source: Source, *, with_program: bool = True) -> Archive:
    if source.main.read(0, 2) != b"PK":
        held = json.loads(source.main.whole())
        storages = {name: source.sibling(name, "weights") for name in held["storages"]}
        return _archive(held["graphkey pt2"], held["weights"], storages)
    with _zip(source.main) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        name = _program_name(members)
        if "byteorder" in members and _whole(archive, members["byteorder"]) != b"little":
            raise ModelError("it was saved on a big-endian machine")
        weights, storages = {}, {}
        for config in (pattern.format(name) for pattern in _CONFIGS):
            if config not in members:
                raise ModelError("its weights are a pickle. Save it with torch 2.9 or later")
            for weight, payload in json.loads(_whole(archive, members[config]))["config"].items():
                path = f"{config.rpartition('/')[0]}/{payload['path_name']}"
                weights[weight] = payload | {"path_name": path}
                if path not in storages:
                    storages[path] = _content(source.main, archive, members[path])
        program = _whole(archive, members[f"models/{name}.json"]) if with_program else b"{}"
        return _archive(json.loads(program), weights, storages)


def _archive(program: Any, weights: Any, storages: dict[str, Stored]) -> Archive:
    archive = Archive(program, {}, {}, storages)
    for name, payload in weights.items():
        meta, storage = payload["tensor_meta"], payload["path_name"]
        if payload["use_pickle"] or meta["layout"] != STRIDED or meta["dtype"] not in DTYPES:
            archive.pickled[name] = storage
            continue
        sizes, strides = (
            tuple(int(n["as_int"]) for n in meta[part]) for part in ("sizes", "strides")
        )
        offset, device = int(meta["storage_offset"]["as_int"]), device_name(meta["device"])
        archive.views[name] = View(storage, DTYPES[meta["dtype"]], sizes, strides, offset, device)
    return archive


def _program_name(members: dict[str, zipfile.ZipInfo]) -> str:
    names = [
        path[7:-5] for path in members if path.startswith("models/") and path.endswith(".json")
    ]
    if len(names) == 1:
        return names[0]
    if names:
        raise ModelError(f"it holds {len(names)} programs. Save each with torch.export.save")
    if any(path.startswith("data/aotinductor/") for path in members):
        raise ModelError("it is an AOTInductor package, which is compiled already and has no graph")
    raise ModelError(
        "it holds no exported program. Save one with torch.export.save, not torch.save"
    )


@contextlib.contextmanager
def _zip(main: Stored) -> Iterator[zipfile.ZipFile]:
    try:
        with main.reader() as read, zipfile.ZipFile(_File(read, main.size)) as archive:
            if sum(i.file_size for i in archive.infolist() if i.compress_type) > MAX_UNPACKED_BYTES:
                raise ModelError("it is compressed, and unpacks past the limit of 1 GiB")
            yield archive
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        RuntimeError,
        OSError,
        UnicodeError,
    ) as error:
        raise ModelError("it is a truncated or damaged .pt2 file") from error


def _whole(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size)


def _content(main: Stored, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Stored:
    """torch stores weights as they are, so they stay in the file."""
    if member.compress_type:
        return MemoryBlob(_whole(archive, member))
    header = member.header_offset
    if 0 <= header <= main.size - 30:
        start = header + 30 + sum(struct.unpack("<HH", main.read(header + 26, 4)))
        if start + member.file_size <= main.size:
            return main.slice(start, member.file_size)
    raise zipfile.BadZipFile


class _File(io.RawIOBase):
    """A blob as zipfile wants it."""

    def __init__(self, read: Any, size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("a position before the start")
        self._at = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._at)
        data: bytes = self._read(self._at, left if size < 0 else min(size, left)) if left else b""
        self._at += len(data)
        return data


class _Gathered(Blob):
    """A strided view's numbers in row-major order, gathered when they are first read."""

    __slots__ = ("_dense", "_span", "_view", "_width")

    def __init__(self, span: Stored, view: View, width: int, size: int) -> None:
        self.size, self._span, self._view, self._width = size, span, view, width
        self._dense: bytes | None = None

    def read(self, offset: int, length: int) -> bytes:
        if (dense := self._dense) is None:
            import numpy as np

            strides = [stride * self._width for stride in self._view.strides]
            kind = np.dtype(f"V{self._width}")
            dense = np.ndarray(self._view.sizes, kind, self._span.whole(), 0, strides).tobytes()
        # Readers go from start to end, and a model may be nothing but such views.
        self._dense = dense if offset + length < self.size else None
        return dense[offset : offset + length]
