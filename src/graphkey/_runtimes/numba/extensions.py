"""What programs and libraries have taught Numba: overloads, lowerings, types and rewrites."""

import os
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy
from numba.core import datamodel, pythonapi, rewrites
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.typing.asnumbatype import as_numba_type
from numba.core.typing.typeof import typeof_impl

from graphkey._runtimes.numba.history import FOLDER
from graphkey.plugin import hex_digest
from graphkey.plugin.code import Library, Packaged, Replaced, is_packaged

OWN_FOLDERS = (FOLDER, *(each.__path__[0] + os.sep for each in (llvmlite, numpy)))
_OF_LOWERING = ("functions", "getattrs", "setattrs", "casts", "constants")
# Numba fills these members of a template or a type as it goes.
STATE = frozenset(
    """_code _impl_cache _overload_cache _compiled_overloads _inline_overloads _impl_keys _depth
    _lower_init __abstractmethods__ _abc_impl __doc__ __module__ __dict__ __weakref__
    __firstlineno__ __static_attributes__""".split()
)


class _Numba(Library):
    state = STATE | {"key"}  # which is what a template is for, and no code of its own

    def is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] in ("numba", "llvmlite", "numpy")

    def is_own_file(self, file: str) -> bool:
        return file.startswith(OWN_FOLDERS)

    def code_in(self, value: Any) -> list[Any]:
        held = getattr(value, "__dict__", {})
        return [held[name] for name in ("py_func", "_defn", "_dispatcher") if name in held]


class _Added(NamedTuple):
    """An item of one of Numba's tables that is not Numba's own."""

    item: Any
    foreign: list[Any]  # the code in it
    outline: str  # empty unless all of that is installed


LIBRARY = _Numba()
_replaced = Replaced(("numba.", "llvmlite."), LIBRARY)
_scanned: dict[int, int] = {}  # how far into each of Numba's lists, which only grow
_by_function: dict[int, list[Any]] = {}
_general: list[_Added] = []
_packaged: list[Packaged] = []
# Each verdict holds its object, so that no other gets its id.
_verdicts: dict[int, tuple[Any, list[Any]]] = {}
_NAMED = (types.FunctionType, types.BuiltinFunctionType, numpy.ufunc)


def of_function(value: Any) -> list[Any]:
    """Those that apply only where code names this function of the program's."""
    return _by_function.get(id(value), [])


def general() -> list[Any]:
    """Those that any compile might use, such as an overload of an operator or of a method.

    A digest stands for those of installed packages.
    """
    added = _every_general()
    own = [each.item for each in added if not each.outline]
    outlines = "\n".join(each.outline for each in added)
    installed = [code for each in added if each.outline for code in each.foreign]
    if not (_packaged and _packaged[0].is_still(installed)):
        _packaged[:] = [Packaged(installed, LIBRARY, lambda value: type(value) is numpy.ndarray)]
    return [*own, hex_digest(ascii(outlines).encode()), _packaged[0].digest, *_packaged[0].others]


def _added(item: Any, code: Any) -> _Added:
    foreign = _foreign_in(code)
    return _Added(item, foreign, str(_outline(item)) if all(map(is_packaged, foreign)) else "")


def _outline(item: Any) -> object:
    """What an installed extension is registered for, by name."""
    if type(item) is tuple:
        return tuple(map(_outline, item))
    if type(item) is str or isinstance(item, numba.types.Type):
        return re.sub("0x[0-9a-f]+", "", str(item))
    named = item if type(item) in _NAMED or issubclass(type(item), type) else type(item)
    return re.sub("0x[0-9a-f]+", "", named.__name__)


def _every_general() -> list[_Added]:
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
                if item[1] is not item[0]:  # as it is in those that a compile adds for an intrinsic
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
    added = [pair for pair in pairs if _foreign_in(pair[1])] + _replaced.functions()
    return [*_general, *(_added(pair, pair[1]) for pair in added)]


def _new_in(listed: list[Any]) -> Iterator[Any]:
    start, _scanned[id(listed)] = _scanned.get(id(listed), 0), len(listed)
    return iter(listed[start:])


def _note(target: Any, code: Any, item: Any) -> None:
    if not _foreign_in(code):
        return
    is_foreign = type(target) is types.FunctionType and LIBRARY.parts_if_own(target) is None
    if is_foreign or type(target) is _Intrinsic:
        _by_function.setdefault(id(target), []).append(item)
    else:
        _general.append(_added(item, code))


def _foreign_in(code: Any) -> list[Any]:
    if id(code) not in _verdicts:
        _verdicts[id(code)] = code, LIBRARY.foreign_in(code)
    return _verdicts[id(code)][1]
