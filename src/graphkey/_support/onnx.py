"""Reading and writing ONNX, which several runtimes take."""

from graphkey._models.onnx.encoder import Encoder
from graphkey._models.onnx.frontend import Onnx
from graphkey._models.onnx.reader import read_onnx
from graphkey._models.onnx.schema import CLASSES
from graphkey._models.onnx.wire import LARGE_BYTES, Skeleton, read_varint, varint
from graphkey._models.onnx.writer import to_bytes

__all__ = [
    "CLASSES",
    "LARGE_BYTES",
    "Encoder",
    "Onnx",
    "Skeleton",
    "read_onnx",
    "read_varint",
    "to_bytes",
    "varint",
]
