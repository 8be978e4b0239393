"""Finds a backend by its name."""

import functools
import importlib
import sys
from typing import Any, cast

from graphkey._backends.protocol import Backend
from graphkey._base.errors import GraphkeyError, missing_extra, one_line, unknown_name

ENTRY_POINT_GROUP = "graphkey.backends"

# Known without entry points, as scanning for those would take longer than a whole hit.
# Each has an extra of its name.
_BUILT_IN = {
    "onnxruntime": "graphkey._backends.onnxruntime.backend:OnnxRuntime",
    "openvino": "graphkey._backends.openvino:OpenVino",
    "iree": "graphkey._backends.iree.backend:Iree",
    "paddle": "graphkey._backends.paddle:Paddle",
}


def backend_names() -> list[str]:
    return [*_BUILT_IN, *sorted(_entry_points().keys() - _BUILT_IN.keys())]


def is_backend(name: str) -> bool:
    return name in _BUILT_IN or name in _entry_points()


def find_backend(name: str) -> Backend:
    if name in _BUILT_IN:
        module, _, class_name = _BUILT_IN[name].partition(":")
        try:
            return cast(Backend, getattr(importlib.import_module(module), class_name)())
        except ImportError as error:
            raise missing_extra(f"the {name} backend", name) from error
    entry_point = _entry_points().get(name)
    if entry_point is None:
        raise unknown_name("backend", name, backend_names())
    try:
        return cast(Backend, entry_point.load()())
    except Exception as error:
        raise GraphkeyError(f"the {name} backend failed to load: {one_line(error)}") from error


@functools.lru_cache(maxsize=1)
def _entry_points_on(path: tuple[str, ...]) -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _entry_points() -> dict[str, Any]:
    return _entry_points_on(tuple(sys.path))
