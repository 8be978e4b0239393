"""Tells what a library's source accounts for, in a module that was imported before graphkey."""

import functools
import itertools
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

from graphkey._identity import looking
from graphkey._identity.code import is_pythons_file
from graphkey._identity.holders import CLASS, MODULE, TABLE, Change, Holder
from graphkey._identity.library import Library

_CODE_THAT_IS_NOT_CALLABLE = frozenset(map(id, (classmethod, property, functools.partialmethod)))
_WRAPPERS = (functools.partial, functools.partialmethod)
_LITERALS = frozenset(map(id, (bool, int, type(None))))
_WRITING = "(?:add|append|clear|discard|extend|insert|pop|remove|setdefault|update)"
_EMPTY = r"(?:{}|\[\]|[\w.]*(?:[sS]et|[dD]ict|Counter)\((?:int|list|set|dict)?\))"
_BINDS_ANY_NAME = ("setattr(", "globals()", "locals()", "vars()", "exec(")


class Doubts:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._foreign: dict[int, list[Any]] = {}

    def is_doubtful(self, item: Change) -> bool:
        """Whether the program may have put it there."""
        value, holder = item.value, item.holder
        name = item.key if type(item.key) is str else None  # another key's `==` may do anything
        if type(value) is types.FunctionType and value.__code__.co_name == name:
            if not value.__closure__ and self._library.is_own_file(value.__code__.co_filename):
                return False
        elif not callable(value):
            if id(type(value)) in _LITERALS:
                return holder.kind == MODULE and _differs_from_its_source(item)
            if id(type(value)) not in _CODE_THAT_IS_NOT_CALLABLE:
                return False
        if id(value) not in self._foreign:  # its holder keeps it alive
            self._foreign[id(value)] = self._library.foreign_in(value)
        if foreign := self._foreign[id(value)]:
            packages = {looking.home_of(each).partition(".")[0] for each in foreign}
            others = packages - set(self._library.dependencies)
            return not all(_imports(holder.module, name) for name in others)
        if holder.kind not in (MODULE, CLASS) or type(item.key) is not str:
            return False
        if type(value) is types.FunctionType:
            has_its_name = item.key in (value.__name__, value.__code__.co_name)
            is_pythons = is_pythons_file(value.__code__.co_filename)  # as a protocol's `__init__`
            return not (has_its_name or is_pythons or _is_bound_by_the_library(item))
        return looking.is_a(value, _WRAPPERS) and not _is_bound_by_the_library(item)


def _imports(module: Mapping[str, Any], package: str) -> bool:
    """Whether its source does. A `Mock` is a program's all the same."""
    if package in ("unittest", "__main__", str(module.get("__name__")).partition(".")[0]):
        return False
    statement = rf"(?m)^\s*(?:from|import) {re.escape(package)}\b"
    return bool(re.search(statement, source_of(module)))


def _differs_from_its_source(item: Change) -> bool:
    """For a switch or a number that its module assigns once."""
    if item.key.startswith("__"):
        return False
    written = _constants_in(source_of(item.holder.module)).get(item.key)
    return written is not None and written != repr(item.value)


@functools.lru_cache(maxsize=1)
def _constants_in(source: str) -> dict[str, str]:
    found = re.findall(r"\n(\w+)(?:: [\w |]+)? = (True|False|None|[1-9]\d*|0)(?=\n|  #)", source)
    return {
        name: text
        for name, text in found
        if source.count(f"{name} = ") <= 1 and f"global {name}" not in source
    }


def _is_bound_by_the_library(item: Change) -> bool:
    """Whether the source of a module that has it under this name can have bound it so."""
    name, own = item.key, source_of(item.holder.module)
    if f"def {name}(" in own and name != "__new__":
        is_made_here = "<locals>" in looking.spelled(item.value) and "setattr(" in own
        return is_made_here or _is_bound_anew(name, own)
    if item.holder.kind == CLASS or not own:  # other modules add to a class too
        return True
    sources = itertools.chain([own], map(source_of, _others_with(item)))
    return any(_is_bound_anew(name, source) or _may_bind(name, source) for source in sources)


def _is_bound_anew(name: str, source: str) -> bool:
    """By an assignment or a decorator, which may give anything."""
    if f"{name} = " in source or f" as {name}" in source:
        return True
    before, is_defined, _ = source.partition(f"def {name}(")
    line_before = before.rstrip().rpartition("\n")[2].lstrip()
    return bool(is_defined) and line_before.startswith(("@", ")"))


def _may_bind(name: str, source: str) -> bool:
    """For a name that it does not define, and may not spell at all."""
    if f"def {name}(" in source:
        return False
    is_a_target = re.search(rf"(?m)^ *(?:for |\()?(?:\w+, )*{name}(?:,.*| in .*|: .*)$", source)
    is_imported = re.search(rf"import (?:\([^)]*|.*)\b{name}\b", source)
    return not is_imported and bool(is_a_target or any(t in source for t in _BINDS_ANY_NAME))


def is_written_by_its_module(change: Change) -> bool:
    """Whether the source of its module changes such a table, attribute or global."""
    is_a_table = change.holder.kind == TABLE
    name = change.holder.place.rpartition(".")[2] if is_a_table else change.key
    return type(name) is str and _writes(source_of(change.holder.module), name, change.holder.kind)


def is_made_empty(holder: Holder) -> bool:
    """Whether it is a table that the source of its module makes with nothing in it."""
    name = holder.place.rpartition(".")[2]
    return holder.kind == TABLE and _makes_empty(source_of(holder.module), name)


@functools.lru_cache(maxsize=256)
def _makes_empty(source: str, name: str) -> bool:
    return bool(re.search(rf"\b{re.escape(name)}(?:: [^=]+)? = {_EMPTY}\n", source))


@functools.lru_cache(maxsize=1024)
def _writes(source: str, name: str, kind: str) -> bool:
    spelled = re.escape(name)
    if kind == MODULE:
        return bool(re.search(rf"global (?:\w+, )*{spelled}\b", source))
    if kind != TABLE:
        return bool(re.search(rf"\.{spelled}(?:: [^=\n]+)? [-+|]?= ", source))
    return bool(re.search(rf"{spelled}(?:\[.*\] [-+|]?= |(?:\[.*\])?\.{_WRITING}\()", source))


def _others_with(item: Change) -> Any:
    package = item.holder.module["__name__"].partition(".")[0]
    for name, module in list(sys.modules.items()):
        if name.startswith(package) and looking.attributes_of(module).get(item.key) is item.value:
            yield looking.attributes_of(module)


def source_of(module: Mapping[str, Any]) -> str:
    """Empty for a native one."""
    path = module.get("__file__")
    return _text(path) if type(path) is str and path.endswith(".py") else ""


@functools.lru_cache(maxsize=64)
def _text(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()
