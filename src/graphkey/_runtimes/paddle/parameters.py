"""The `.pdiparams` file: unnamed tensors, one after another, in the order of their sorted names."""

import struct
from collections.abc import Iterable

from graphkey._base.blob import Reader, Stored
from graphkey._base.digest import encode
from graphkey._models.graph.tensor import Tensor, byte_size
from graphkey._models.onnx.wire import read_varint, varint
from graphkey.plugin import ModelError

# Paddle's VarType numbers, and the names of the same types in a program.
_TYPES = {
    0: ("bool", "bool"), 1: ("int16", "i16"), 2: ("int32", "i32"), 3: ("int64", "i64"),
    4: ("float16", "f16"), 5: ("float32", "f32"), 6: ("float64", "f64"), 20: ("uint8", "ui8"),
    21: ("int8", "i8"), 22: ("bfloat16", "bf16"), 23: ("complex64", "c64"),
    24: ("complex128", "c128"), 32: ("float8e4m3fn", "f8e4m3fn"), 33: ("float8e5m2", "f8e5m2"),
}  # fmt: skip
DTYPES = {f"0.t_{short}": name for name, short in _TYPES.values()}
_MAX_DESCRIPTION_BYTES = 4096
_DTYPE_TAG, _DIMENSION_TAG = 0x08, 0x10


def read_parameters(file: Stored, names: Iterable[str]) -> dict[str, Tensor]:
    tensors, at = {}, 0
    with file.reader() as read:
        for name in sorted(names, key=encode):  # `linear_10` before `linear_8`
            try:
                tensors[name], at = _tensor(file, read, at)
            except (struct.error, IndexError, KeyError, ModelError):
                raise ModelError(
                    f"its parameter file has no readable {name!r}: it is cut short, "
                    "or was not written by paddle.jit.save for this program"
                ) from None
    if at != file.size:
        raise ModelError("its parameter file holds more than the program's parameters")
    return tensors


def _tensor(file: Stored, read: Reader, at: int) -> tuple[Tensor, int]:
    version, levels, tensor_version, length = struct.unpack(
        "<IQIi", read(at, min(20, file.size - at))
    )
    at += 20
    if (
        version
        or levels
        or tensor_version
        or not 0 < length <= min(_MAX_DESCRIPTION_BYTES, file.size - at)
    ):
        raise ModelError("not a plain tensor")
    description, position, fields = read(at, length), 0, []
    while position < length:
        tag, position = read_varint(description, position)
        number, position = read_varint(description, position)
        fields.append((tag, number))
    (first, dtype_number), *dimensions = fields
    shape, dtype = tuple(size for _, size in dimensions), _TYPES[dtype_number][0]
    size = byte_size(dtype, shape)
    if first != _DTYPE_TAG or any(tag != _DIMENSION_TAG for tag, _ in dimensions):
        raise ModelError("not a plain tensor")
    if at + length + size > file.size or any(each >= 2**63 for each in shape):
        raise ModelError("cut short")
    return Tensor(dtype, shape, file.slice(at + length, size)), at + length + size


def tensor_header(dtype: str, shape: Iterable[int]) -> bytes:
    number = next(number for number, (name, _) in _TYPES.items() if name == dtype)
    description = bytes([_DTYPE_TAG]) + varint(number)
    description += b"".join(bytes([_DIMENSION_TAG]) + varint(size) for size in shape)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description
