"""The pickles that Numba compiles into code, made to mean the same in another process."""

import contextlib
import functools
import importlib
import io
import linecache
import os
import re
import sys
import types
from typing import Any

from numba.core import serialize

from graphkey._runtimes.numba import classes, history
from graphkey.plugin import hex_digest

# Follows a pickle's end if that holds a copy of a class, which another process would not recognize.
HOLDS_A_CLASS = "graphkey: a class by value"
# A notebook's cell has a file name with a digest of its text, and a number that differs by kernel.
_CELL = re.compile(r".*[/\\]ipykernel_\d+[/\\](\d+)\.py|<ipython-input-\d+-(\w+)>")
_TEMPORARY = re.compile(r"tmp[a-z0-9_]{8}(\.py)?")  # as PyTensor writes the functions that it makes


def dumps(plain: Any, value: Any) -> Any:
    if history.thread.work is None:
        return plain(value)
    match value:
        case (kind, arguments, (name, str(file), line)):  # where an exception is raised
            value = kind, arguments, (name, _portable(file), line)
    pickler = ByName(written := io.BytesIO(), protocol=4)
    pickler.dump(value)
    return written.getvalue() + (HOLDS_A_CLASS.encode() if pickler.has_copied_a_class else b"")


def portable_name(file: str) -> str:
    """What a function's file is called on every machine, if it has such a name."""
    return _cell_in(file) or module_in(file) or file


def file_of_cell(cell: str) -> str:
    """Stored code names this function."""
    return next((file for file in reversed([*linecache.cache]) if _cell_in(file) == cell), cell)


def _cell_in(file: str) -> str | None:
    """Generated source in a temporary file is a cell too, and is known by its text."""
    if found := _CELL.fullmatch(file):
        return f"cell {found[1] or found[2]}"
    if _TEMPORARY.fullmatch(os.path.basename(file)) and (lines := linecache.getlines(file)):
        return f"cell {hex_digest(ascii(lines).encode())}"
    return None


def _portable(file: str) -> Any:
    """Unpickles as the name that the file has where the code runs."""
    if cell := _cell_in(file):
        return _Call(file_of_cell, cell)
    if module := module_in(file):
        return _Call(getattr, _Call(importlib.import_module, module), "__file__")
    return file


class ByName(serialize.NumbaPickler):  # type: ignore[misc]
    """Numba copies a script's classes. A copy would not be the class that the script catches."""

    has_copied_a_class = False

    def reducer_override(self, value: Any) -> Any:
        if label := classes.label_of(value):
            return classes.labelled, (label,)
        if isinstance(value, type | types.FunctionType) and is_found_by_name(value):
            return NotImplemented
        if isinstance(value, type) and not value.__module__.startswith(("builtins", "numba.")):
            self.has_copied_a_class = True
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


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced
