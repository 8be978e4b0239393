"""The pickles that Numba compiles into code, made to mean the same in another process."""

import contextlib
import functools
import importlib
import io
import os
import sys
import types
from typing import Any

from numba.core import serialize

from graphkey._runtimes.numba import history


def dumps(plain: Any, value: Any) -> Any:
    if history.thread.work is None:
        return plain(value)
    match value:
        case (kind, arguments, (name, str(file), line)) if module := module_in(file):
            value = kind, arguments, (name, _FileOf(module), line)  # where an exception is raised
    ByName(written := io.BytesIO(), protocol=4).dump(value)
    return written.getvalue()


class ByName(serialize.NumbaPickler):  # type: ignore[misc]
    """Numba copies a script's classes. A copy would not be the class that the script catches."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and is_found_by_name(value):
            return NotImplemented
        return super().reducer_override(value)


def is_found_by_name(value: Any) -> bool:
    with contextlib.suppress(AttributeError, KeyError):
        parts = value.__qualname__.split(".")
        return functools.reduce(getattr, parts, sys.modules[value.__module__]) is value
    return False


def module_in(file: str) -> str | None:
    return _modules_by_file(len(sys.modules)).get(os.path.abspath(file))


@functools.lru_cache(maxsize=1)
def _modules_by_file(count: int) -> dict[str, str]:
    modules = [(n, m) for n, m in list(sys.modules.items()) if type(m) is types.ModuleType]
    named = ((vars(module).get("__file__"), name) for name, module in reversed(modules))
    return {os.path.abspath(file): name for file, name in named if isinstance(file, str)}


class _FileOf:
    """Unpickles as the path that a module has on the machine that runs the code."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_Module(self._module), "__file__")


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self._name,)
