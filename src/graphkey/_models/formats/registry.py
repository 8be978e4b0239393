"""Opens what a caller passed as a model, and finds the front end that reads it."""

import os
from collections.abc import Iterator
from typing import cast

from graphkey._base.errors import UsageError
from graphkey._base.extras import require_models
from graphkey._base.paths import absolute
from graphkey._base.plugins import Plugins
from graphkey._models.formats.frontend import Frontend
from graphkey._models.formats.source import IN_MEMORY, ModelLike, Source

FRONTENDS = Plugins(
    "front end",
    "graphkey.frontends",
    {
        "ort": "graphkey._runtimes.onnxruntime.ort.frontend:Ort",
        "onnx": "graphkey._models.onnx.frontend:Onnx",
        "paddle": "graphkey._runtimes.paddle.frontend:Paddle",
        "pt2": "graphkey._runtimes.torch.pt2.frontend:Pt2",
        "openvino": "graphkey._runtimes.openvino.ir.frontend:OpenVinoIr",
    },
)
# ONNX has no signature, so it is what a file is taken for when no front end accepts it.
DEFAULT_FORMAT = "onnx"


def open_source(model: ModelLike, data_folder: str | None = None) -> Source:
    require_models()
    if isinstance(model, str | os.PathLike):
        name = os.fsdecode(model)
        if name.startswith("hf://"):
            from graphkey._models.formats.hub import open_on_hub

            return open_on_hub(name)
        path = absolute(name)
        if not os.path.isfile(path):
            path = next(filter(None, (each.locate(path) for each in frontends())), path)
        return Source(name, path, data_folder)
    if isinstance(model, bytes | bytearray | memoryview):
        return Source(IN_MEMORY, bytes(model), data_folder)
    if source := next(filter(None, (each.encode(model) for each in frontends())), None):
        return source
    raise UsageError(
        "a model is a path, bytes, an onnx.ModelProto, an onnx_ir.Model, an ONNXProgram, an "
        "openvino.Model, a Paddle program or a torch.export.ExportedProgram, "
        f"not {type(model).__name__}."
    )


def find_frontend(name: str) -> Frontend:
    return cast(Frontend, FRONTENDS.make(name))


def frontends() -> Iterator[Frontend]:
    """The built-in ones come first, so that their formats never wait for a scan."""
    yield from map(find_frontend, FRONTENDS.built_in)
    yield from map(find_frontend, FRONTENDS.others())
