"""Finds a backend by its name."""

from typing import cast

from graphkey._backends.protocol import Backend
from graphkey._base.errors import missing_extra
from graphkey._base.plugins import Plugins

BACKENDS = Plugins(
    "backend",
    "graphkey.backends",
    {
        "onnxruntime": "graphkey._backends.onnxruntime.backend:OnnxRuntime",
        "openvino": "graphkey._backends.openvino.backend:OpenVino",
        "iree": "graphkey._backends.iree.backend:Iree",
        "paddle": "graphkey._backends.paddle:Paddle",
        "inductor": "graphkey._backends.inductor.backend:Inductor",
    },
)
# It runs the pieces of a model that another backend lacks or fails on.
FALLBACK = "onnxruntime"


def find_backend(name: str) -> Backend:
    try:
        return cast(Backend, BACKENDS.make(name))
    except ImportError as error:
        raise missing_extra(
            f"the {name} backend", "torch" if name == "inductor" else name
        ) from error
