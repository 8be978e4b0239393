"""Tells what a program may have put into a module that was imported before graphkey."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphkey._identity import looking
from graphkey._identity.holders import MODULE, TABLE, Change, Holder
from graphkey._identity.library import Library

_CODE_THAT_IS_NOT_CALLABLE = frozenset(map(id, (classmethod, property, functools.partialmethod)))
_WRITING = "(?:add|append|clear|discard|extend|insert|pop|remove|setdefault|update)"


class SeenLate(NamedTuple):
    """Holders that were first seen after their import, and what was known of the library then."""

    holders: list[Holder]
    modules: list[str]
    places: dict[int, str]


class Doubts:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._foreign: dict[int, list[Any]] = {}

    def is_doubtful(self, item: Change) -> bool:
        """Whether it has foreign code, which can lie deeper in it than a fingerprint reaches."""
        value = item.value
        if not callable(value) and id(type(value)) not in _CODE_THAT_IS_NOT_CALLABLE:
            return False
        if id(value) not in self._foreign:  # its holder keeps it alive
            self._foreign[id(value)] = self._library.foreign_in(value)
        packages = {looking.home_of(each).partition(".")[0] for each in self._foreign[id(value)]}
        others = packages.difference(self._library.dependencies)
        return not all(_imports(item.holder.module, name) for name in others)


def _imports(module: Mapping[str, Any], package: str) -> bool:
    """Whether its source does. A `Mock` is a program's all the same."""
    if package in ("unittest", "__main__", str(module.get("__name__")).partition(".")[0]):
        return False
    statement = rf"(?m)^\s*(?:from|import) {re.escape(package)}\b"
    return bool(re.search(statement, _source_of(module)))


def is_written_by_its_module(change: Change) -> bool:
    """Whether the source of its module changes such a table, attribute or global."""
    is_a_table = change.holder.kind == TABLE
    name = change.holder.place.rpartition(".")[2] if is_a_table else change.key
    return type(name) is str and _writes(_source_of(change.holder.module), name, change.holder.kind)


@functools.lru_cache(maxsize=1024)
def _writes(source: str, name: str, kind: str) -> bool:
    spelled = re.escape(name)
    if kind == MODULE:
        return bool(re.search(rf"global (?:\w+, )*{spelled}\b", source))
    if kind != TABLE:
        return bool(re.search(rf"\.{spelled}(?:: [^=\n]+)? [-+|]?= ", source))
    return bool(re.search(rf"{spelled}(?:\[.*\] [-+|]?= |(?:\[.*\])?\.{_WRITING}\()", source))


def _source_of(module: Mapping[str, Any]) -> str:
    """Empty for a native one."""
    path = module.get("__file__")
    return _text(path) if type(path) is str and path.endswith(".py") else ""


@functools.lru_cache(maxsize=64)
def _text(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()
