"""What programs and libraries have taught Numba: overloads, lowerings, types and rewrites."""

import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import llvmlite
import numpy
from numba.core import datamodel, pythonapi, rewrites
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.typing.asnumbatype import as_numba_type
from numba.core.typing.typeof import typeof_impl

from graphkey._runtimes.numba.history import FOLDER
from graphkey._support.code import Replaced, cell_values

OWN_FOLDERS = (FOLDER, *(each.__path__[0] + os.sep for each in (llvmlite, numpy)))
_OF_LOWERING = ("functions", "getattrs", "setattrs", "casts", "constants")
_CODE, _DEPTH = (types.FunctionType, staticmethod), 3

_replaced = Replaced(("numba.", "llvmlite."), lambda file: file.startswith(OWN_FOLDERS))
_scanned: dict[int, int] = {}  # how far into each of Numba's lists, which only grow
_by_function: dict[int, list[Any]] = {}
_general: list[Any] = []


def of_function(value: Any) -> list[Any]:
    """Those that apply only where code names this function of the program's."""
    return _by_function.get(id(value), [])


def general() -> list[Any]:
    """Those that any compile might use, such as an overload of an operator or of a method."""
    for registry in cpu_target.typing_context._registries:
        for template in _new_in(registry.attributes):
            _note(None, template, template)
        for template in _new_in(registry.functions):
            _note(getattr(template, "key", None), template, template)
        for value, kind in _new_in(registry.globals):
            for part in getattr(kind, "templates", [type(kind)]):
                _note(value, part, (value, part))
    for registry in cpu_target.target_context._registries:
        for name in _OF_LOWERING:
            for item in _new_in(getattr(registry, name)):
                _note(item[1] if name == "functions" else None, item[0], item)
    tables = (
        typeof_impl.registry,
        datamodel.default_manager._handlers,
        *(
            each.functions
            for each in (pythonapi._boxers, pythonapi._unboxers, pythonapi._reflectors)
        ),
    )
    pairs = [pair for table in tables for pair in table.items()]
    pairs += [
        (None, each) for listed in rewrites.rewrite_registry.rewrites.values() for each in listed
    ]
    pairs += [(None, each) for each in as_numba_type.functions]
    return [*_general, *(pair for pair in pairs if _is_added(pair[1])), *_replaced.functions()]


def _new_in(listed: list[Any]) -> Iterator[Any]:
    start, _scanned[id(listed)] = _scanned.get(id(listed), 0), len(listed)
    return iter(listed[start:])


def _note(target: Any, code: Any, item: Any) -> None:
    if _is_added(code):
        is_the_programs = _replaced.is_foreign(target) or isinstance(target, _Intrinsic)
        (_by_function.setdefault(id(target), []) if is_the_programs else _general).append(item)


_verdicts: dict[int, tuple[Any, bool]] = {}  # each holds its object, so that no other gets its id


def _is_added(value: Any) -> bool:
    if id(value) not in _verdicts:
        _verdicts[id(value)] = value, _has_foreign_code(value, _DEPTH)
    return _verdicts[id(value)][1]


def _has_foreign_code(value: Any, depth: int) -> bool:
    value = getattr(value, "__func__", value) if type(value) is staticmethod else value
    if _replaced.is_foreign(value):
        return True
    if isinstance(value, type):
        home = getattr(sys.modules.get(value.__module__), "__file__", None) or FOLDER
        is_written_by_numba = "<locals>" in value.__qualname__ or "Template" in value.__name__
        if home.startswith(OWN_FOLDERS) and not is_written_by_numba:
            return False
        if any(map(_is_added, value.__bases__)):
            return True
        parts = list(vars(value).values())
    else:
        parts = cell_values(value) if type(value) is types.FunctionType else []
    inner = (each for each in parts if type(each) in _CODE)
    return depth > 0 and any(_has_foreign_code(each, depth - 1) for each in inner)
