"""What programs and libraries have taught Numba: overloads, lowerings, types and rewrites."""

import re
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy
from numba.core import datamodel, pythonapi, rewrites
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.typing.asnumbatype import as_numba_type
from numba.core.typing.typeof import typeof_impl

from graphkey._runtimes.numba.library import LIBRARY, RUNTIME
from graphkey.plugin import hex_digest
from graphkey.plugin.code import is_packaged, looking

_OF_LOWERING = ("functions", "getattrs", "setattrs", "casts", "constants")


class _Added(NamedTuple):
    """An item of one of Numba's tables that is not Numba's own."""

    item: Any
    foreign: list[Any]  # the code in it
    outline: str  # empty unless all of that is installed


_scanned: dict[int, int] = {}  # how far into each of Numba's lists, which only grow
_by_function: dict[int, list[Any]] = {}
_general: list[_Added] = []
# Each verdict holds its object, so that no other gets its id.
_verdicts: dict[int, tuple[Any, list[Any]]] = {}
_NAMED = (types.FunctionType, types.BuiltinFunctionType, numpy.ufunc)


def of_function(value: Any) -> list[Any]:
    """Those that apply only where code names this function of the program's."""
    return _by_function.get(id(value), [])


def general(digest: Callable[[Any], str]) -> list[Any]:
    """Those that any compile might use, such as an overload of an operator or of a method.

    A digest stands for those of installed packages.
    """
    added = _every_general()
    own = [RUNTIME.followable(each.item, digest) for each in added if not each.outline]
    outlines = "\n".join(each.outline for each in added)
    installed = [code for each in added if each.outline for code in each.foreign]
    return [*own, hex_digest(ascii(outlines).encode()), *RUNTIME.by_files(installed)]


def _added(item: Any, code: Any) -> _Added:
    foreign = _foreign_in(code)
    is_installed = bool(foreign) and all(map(is_packaged, foreign))
    return _Added(item, foreign, str(_outline(item)) if is_installed else "")


def _outline(item: Any) -> object:
    """What an installed extension is registered for, by name."""
    if type(item) is tuple:
        return tuple(map(_outline, item))
    if type(item) is str or looking.is_a(item, numba.types.Type):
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
    added = [pair for pair in pairs if _foreign_in(pair[1])]
    return [*_general, *(_added(pair, pair[1]) for pair in added), *_patches()]


def _patches() -> Iterator[_Added]:
    for place, (key, value) in RUNTIME.patches():
        yield _added((place, key, value), value)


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
