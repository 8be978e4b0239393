"""Finds the code that a program has put into a runtime's own modules and classes."""

import functools
import itertools
import operator
import re
import sys
from collections.abc import Mapping
from typing import Any

from graphkey._identity import looking
from graphkey._identity.library import Library

_DESCRIPTORS = (staticmethod, classmethod, property, functools.partialmethod)
_Found = list[tuple[str, Any]]


class Replaced:
    def __init__(
        self, prefixes: tuple[str, ...], library: Library, passed_on: tuple[str, ...] = ()
    ) -> None:
        """It looks through the modules whose names start with one of the `prefixes`.

        Those may have code of the packages `passed_on` without importing them themselves.
        """
        self._prefixes, self._library, self._passed_on = prefixes, library, passed_on
        self._modules: tuple[int, list[str]] = 0, []
        # For each namespace: what it held, its classes, and what of that is the program's.
        self._seen: dict[str, tuple[list[Any], list[type], _Found]] = {}

    def functions(self) -> _Found:
        """Each with where it is."""
        if self._modules[0] != len(sys.modules):
            names = sorted(name for name in list(sys.modules) if name.startswith(self._prefixes))
            self._modules = len(sys.modules), names
        found = []
        for name in self._modules[1]:
            module = looking.attributes_of(sys.modules.get(name))
            classes, foreign = self._look(name, module, module)
            found += foreign
            for kind in classes:
                place = ".".join(looking.name_of(kind))
                found += self._look(place, looking.members_of(kind), module)[1]
        return found

    def is_patch(self, name: str, value: Any, module: Mapping[str, Any]) -> bool:
        """Whether a member of the module, or of one of its classes, is not what that put there."""
        if not (callable(value) or type(value) in _DESCRIPTORS):
            return False
        if foreign := self._library.foreign_in(value):
            packages = {looking.home_of(each).partition(".")[0] for each in foreign}
            return not all(n in self._passed_on or _imports(module, n) for n in packages)
        # Such a wrapper changes what its function does, though all its code is the library's.
        is_a_wrapper = type(value) in (functools.partial, functools.partialmethod)
        return is_a_wrapper and not _is_bound_by_the_library(name, value, module)

    def _look(
        self, place: str, namespace: Mapping[str, Any], module: Mapping[str, Any]
    ) -> tuple[list[type], _Found]:
        held, seen = list(namespace.values()), self._seen.get(place)
        if not seen or len(held) != len(seen[0]) or not all(map(operator.is_, held, seen[0])):
            classes = [v for v in held if looking.is_a_class(v) and looking.name_of(v)[0] == place]
            items = list(namespace.items())
            foreign = [(f"{place}.{n}", v) for n, v in items if self.is_patch(n, v, module)]
            seen = self._seen[place] = held, classes, foreign
        return seen[1:]


def _imports(module: Mapping[str, Any], package: str) -> bool:
    """Whether its source does. A `Mock` is a program's all the same."""
    if package in ("unittest", str(module.get("__name__")).partition(".")[0]):
        return False
    statement = rf"(?m)^\s*(?:from|import) {re.escape(package)}\b"
    return bool(re.search(statement, _source(module.get("__file__"))))


def _is_bound_by_the_library(name: str, value: Any, module: Mapping[str, Any]) -> bool:
    """Whether the source of a module that has it under this name can have made such a wrapper."""
    if module.get(name) is not value:  # it is a class's, and those are often set in a loop
        return "partial" in _source(module.get("__file__"))
    spelled = re.escape(name)
    assignment, decorated = rf"^\s*{spelled}(?::.*)? = ", rf"^\s*[@)].*\n\s*def {spelled}\("
    binding = re.compile(rf"{assignment}|{decorated}| as {spelled}\b", re.MULTILINE)
    package = f"{str(module.get('__name__')).partition('.')[0]}."
    others = (each for place, each in list(sys.modules.items()) if place.startswith(package))
    holders = (each for each in map(looking.attributes_of, others) if each.get(name) is value)
    sources = (_source(each.get("__file__")) for each in itertools.chain([module], holders))
    return any(map(binding.search, sources))


@functools.cache
def _source(path: object) -> str:
    if not (type(path) is str and path.endswith(".py")):
        return ""
    with open(path, encoding="utf-8") as file:
        return file.read()
