"""Picks the reader for a source, and says what a file is when it is no model."""

import os

from graphkey._base.errors import ModelError
from graphkey._frontends.source import LFS_POINTER, Source, is_paddle_program
from graphkey._graph.model import Model, Value
from graphkey._graph.types import UNKNOWN, ValueType
from graphkey._identity.digests import Identity
from graphkey._identity.leaves import Leaves

_HEAD_BYTES = 512
_LOOKALIKES = (
    (LFS_POINTER, "a Git LFS pointer, not a model. Run `git lfs pull`"),
    (b"<", "an HTML or XML page, not a model. Download the raw file instead"),
    (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint. Export the model to ONNX"),
    (b"\x80\x02", "a pickle, such as a PyTorch checkpoint. Export the model to ONNX"),
    (b"\x80\x04", "a pickle, such as a PyTorch checkpoint. Export the model to ONNX"),
    (b"\x1f\x8b", "a gzip archive, not a model. Unpack it first"),
    (b"\x89HDF", "an HDF5 file, such as a Keras model. Export the model to ONNX"),
    (b"GGUF", "a GGUF file, which graphkey does not read"),
    (b"{", "JSON text, not a model"),
    (b"ir_version", "ONNX in text form. Save it in the binary form with `onnx.save`"),
)
_OTHER_PADDLE_FILES = {
    ".pdmodel": "a program of Paddle 2, a version that is not supported. Save it with Paddle 3",
    ".pdiparams": "a Paddle model's parameters. Name its .json file, or the prefix of both",
    ".pdparams": "a Paddle checkpoint, which has no program. Export it with paddle.jit.save",
}


def read_model(source: Source) -> Model:
    if source.main.size == 0:
        raise ModelError(f"{source.name} is empty.")
    head = source.main.read(0, min(_HEAD_BYTES, source.main.size))
    if other := _OTHER_PADDLE_FILES.get(os.path.splitext(source.path or "")[1]):
        raise ModelError(f"{source.name} is {other}.")
    try:
        if is_paddle_program(head):
            from graphkey._frontends.paddle.reader import read_paddle

            head = b""  # whatever is wrong with it, it is no stray JSON
            return read_paddle(source)
        if head[4:8] == b"ORTM":
            from graphkey._frontends.ort.reader import read_ort

            return read_ort(source)
        from graphkey._frontends.onnx.reader import read_onnx

        return read_onnx(source)
    except ModelError as error:
        raise _explained(source, head, error) from error


def identify(source: Source, model: Model | None = None, leaves: Leaves | None = None) -> Identity:
    model = model or read_model(source)
    try:
        return Identity(model, leaves)
    except ModelError as error:
        raise _explained(source, b"", error) from error


def _explained(source: Source, head: bytes, error: ModelError) -> ModelError:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    for start, description in _LOOKALIKES:
        if text.startswith(start):
            return ModelError(f"{source.name} is {description}.")
    if head[8:10] == b'{"':
        return ModelError(f"{source.name} is a safetensors file: it has weights but no graph.")
    return type(error)(f"{source.name}: {str(error).rstrip('.')}.")


def value_types(identity: Identity) -> dict[Value, ValueType]:
    """The type of every value that has a declared or an inferable one."""
    types: dict[Value, ValueType] = {}
    for graph in identity.model.graphs():
        own = set(graph.defined())
        ports = graph.annotations + graph.outputs + graph.inputs
        types |= {
            port.value: port.type for port in ports if port.value in own and port.type != UNKNOWN
        }
    if identity.model.format in ("onnx", "ort"):
        from graphkey._frontends.onnx.inference import infer_types

        types |= {
            value: found for value, found in infer_types(identity).items() if found != UNKNOWN
        }
    return types
