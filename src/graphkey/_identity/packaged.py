"""Installed code by its files' content, so that it does not have to be understood.

A program can still set a variable of such a package, or put a function of its own there. So all
that the code names is looked up too, as far as that is plain data or more code.
"""

import ctypes
import enum
import functools
import os
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphkey._base.digest import file_digest, hex_digest
from graphkey._base.errors import Cause, UncacheableError
from graphkey._identity import looking
from graphkey._identity.code import cell_values, with_inner
from graphkey._identity.installed import is_installed, package_digest
from graphkey._identity.library import Library
from graphkey._identity.reach import LITERALS

_MOST_OBJECTS = 200_000
_ABSENT = object()
_LITERAL_IDS = frozenset(map(id, LITERALS))
_C_FUNCTION = vars(ctypes)["_CFuncPtr"]
_OF_ITS_PLACE = ("__file__", "__path__", "__cached__", "__spec__", "__loader__", "__builtins__")


class _Watched(NamedTuple):
    """A place that the code names, and what was there."""

    holder: Mapping[Any, Any]
    name: Any
    value: Any


class Packaged:
    """Some installed functions, classes and objects that have been handed to a library."""

    def __init__(self, roots: list[Any], library: Library) -> None:
        self.others: list[Any] = []  # what it reaches that is not installed, for the caller to read
        self._library = library
        self._variables: dict[str, str | None] = {}  # of the environment
        self._watched: list[_Watched] = []
        self._containers: list[tuple[Any, list[str]]] = []
        self._lines: list[object] = []
        self._waiting: list[tuple[Any, frozenset[Any]]] = []
        self._seen: dict[tuple[int, int], object] = {}
        self._roots = roots

        packages = sorted({looking.home_of(each).partition(".")[0] for each in roots})
        self._lines += [_package_digest(name) for name in packages]
        for each in roots:
            self._follow(each, frozenset())
            self._open_methods(each)
        for value, names in self._waiting:
            self._open(value, names)
        variables = sorted(item for item in self._variables.items() if item[1] is not None)
        self.digest = hex_digest(ascii((self._lines, variables)).encode())

    def is_still(self, roots: list[Any]) -> bool:
        """Whether it would be the same if it were made again, of these."""
        same_roots = [*map(id, roots)] == [*map(id, self._roots)]
        same_values = all(w.holder.get(w.name, _ABSENT) is w.value for w in self._watched)
        same_variables = all(os.environ.get(n) == text for n, text in self._variables.items())
        same_items = all(_plain_items(each) == text for each, text in self._containers)
        return same_roots and same_values and same_variables and same_items

    def _follow(self, value: Any, names: frozenset[Any]) -> None:
        """`names` are those in the code that has met the value, and which it may look up in it."""
        if id(type(value)) in _LITERAL_IDS:
            self._lines.append(os.path.basename(value) if _is_a_place(value) else value)
        elif looking.is_a(value, enum.Enum):
            self._lines.append(looking.attributes_of(value).get("_name_"))
        elif (place := (id(value), 0 if _has_own_names(value) else id(names))) not in self._seen:
            if len(self._seen) > _MOST_OBJECTS:
                raise UncacheableError(
                    "an installed extension reaches too many objects", Cause.CODE
                )
            self._seen[place] = value, names
            self._waiting.append((value, names))

    def _open(self, value: Any, names: frozenset[Any]) -> None:
        kind = type(value)
        if kind is tuple:
            for item in value:
                self._follow(item, names)
        elif kind is dict:
            self._look_up(value, names)
            self._note_plain_items(value)
        elif kind is list or kind is set or kind is frozenset:
            self._note_plain_items(value)
        elif self._library.is_data(value):
            self.others.append(value)
        elif looking.is_a(value, types.ModuleType):
            self._look_up(looking.attributes_of(value) if self._is_foreign(value) else {}, names)
        elif not callable(value):
            self._open_object(value, names)
        elif (parts := self._library.parts_if_own(value)) is not None:
            self._lines.append(looking.spelled(value))
            for part in parts:
                self._follow(part, names)
        elif looking.is_a(value, _C_FUNCTION):  # native code of some package's
            self._lines.append("a C function")
        elif not is_packaged(value):
            self.others.append(value)
        elif kind is types.FunctionType:
            self._open_function(value)
        else:
            self._open_object(value, names)

    def _note_plain_items(self, container: Any) -> None:
        """Code may reach any of them, by a key that it works out or by going through."""
        self._containers.append((container, text := _plain_items(container)))
        self._lines.append(text)

    def _open_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        self._lines.append((_file_digest(code.co_filename), code.co_qualname, code.co_firstlineno))
        names = _names_in(code)
        if not names.isdisjoint(("environ", "getenv")):
            self._variables |= {name: os.environ.get(name) for name in names if name.isidentifier()}
        self._look_up(function.__globals__, names)
        for part in (*cell_values(function), function.__defaults__):
            self._follow(part, names)

    def _open_object(self, value: Any, names: frozenset[Any]) -> None:
        if not self._is_foreign(value):
            return
        self._lines.append(looking.spelled(value))
        self._look_up(looking.attributes_of(value), names)

    def _open_methods(self, root: Any) -> None:
        """The library may call any of them."""
        for base in looking.bases_of(root if looking.is_a_class(root) else type(root)):
            if self._is_foreign(base):
                members = looking.members_of(base)
                self._look_up(members, frozenset(members.keys() - self._library.state))

    def _look_up(self, holder: Mapping[Any, Any], names: frozenset[Any]) -> None:
        for name in sorted(name for name in names if name in holder and name not in _OF_ITS_PLACE):
            self._watched.append(_Watched(holder, name, holder[name]))
            if id(type(holder[name])) in _LITERAL_IDS:
                self._lines.append(name)
            self._follow(holder[name], names)

    def _is_foreign(self, value: Any) -> bool:
        return not self._library.is_known_module(looking.home_of(value))


def is_packaged(value: Any) -> bool:
    """Whether a function, a class or an object's class comes from an installed file."""
    if type(value) is types.FunctionType:
        return is_installed(value.__code__.co_filename)
    return is_installed(_file_of(looking.home_of(value)))


def _plain_items(container: Any) -> list[str]:
    pairs = container.items() if type(container) is dict else ((None, each) for each in container)
    plain = [pair for pair in pairs if _LITERAL_IDS.issuperset(map(id, map(type, pair)))]
    texts = [ascii(pair) for pair in plain if not _is_a_place(pair[1])]
    return texts if type(container) is list else sorted(texts)


def _is_a_place(value: Any) -> bool:
    """An installed file's path differs by machine."""
    return type(value) is str and is_installed(value)


def _has_own_names(value: Any) -> bool:
    return type(value) is types.FunctionType


def _file_of(module: str) -> str:
    return str(looking.attributes_of(sys.modules.get(module)).get("__file__"))


@functools.lru_cache(maxsize=16384)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Its globals and attributes, and the texts that may be keys."""
    inner = list(with_inner(code))
    texts = [each for part in inner for each in part.co_consts if type(each) is str]
    return frozenset([*texts, *(name for part in inner for name in part.co_names)])


def _package_digest(name: str) -> str:
    file = _file_of(name)
    if os.path.basename(file) != "__init__.py":
        return _file_digest(file)
    return package_digest(os.path.dirname(file), (".py",), ("tests",))


@functools.cache
def _file_digest(file: str) -> str:
    return file_digest(file) if os.path.isfile(file) else ""
