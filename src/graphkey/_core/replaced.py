"""Finds the functions that a program has put into a runtime's own modules and classes."""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from graphkey._core.code import is_pythons_file
from graphkey._core.patches import unpatched

_WRAPPERS = {staticmethod: "__func__", classmethod: "__func__", property: "fget"}
_WRAPPERS |= {functools.partial: "func", types.MethodType: "__func__"}


class Replaced:
    def __init__(self, prefixes: tuple[str, ...], is_own_file: Callable[[str], bool]) -> None:
        """It looks through the modules whose names start with one of the `prefixes`."""
        self._prefixes, self._is_own_file = prefixes, is_own_file
        self._modules: tuple[int, list[str]] = 0, []
        # For each namespace: what it held, its classes, and what of that is the program's.
        self._seen: dict[str, tuple[list[Any], list[type], list[tuple[str, Any]]]] = {}

    def functions(self) -> list[tuple[str, Any]]:
        """Each with where it is."""
        if self._modules[0] != len(sys.modules):
            names = sorted(name for name in list(sys.modules) if name.startswith(self._prefixes))
            self._modules = len(sys.modules), names
        found = []
        for name in self._modules[1]:
            classes, foreign = self._look(name, getattr(sys.modules.get(name), "__dict__", {}))
            found += foreign
            for kind in classes:
                found += self._look(f"{name}.{kind.__qualname__}", vars(kind))[1]
        return found

    def is_foreign(self, value: Any) -> bool:
        if type(value) in _WRAPPERS:
            value = getattr(value, _WRAPPERS[type(value)])
        if type(value := unpatched(value)) is not types.FunctionType:
            return False
        file, home = value.__code__.co_filename, str(value.__globals__.get("__name__"))
        if file.startswith("<"):  # it was written with `exec`, by the module that it belongs to
            file = value.__globals__.get("__file__") or ("<main>" if home == "__main__" else "")
        return bool(file) and not (self._is_own_file(file) or is_pythons_file(file))

    def _look(self, place: str, namespace: Any) -> tuple[list[type], list[tuple[str, Any]]]:
        held, seen = list(namespace.values()), self._seen.get(place)
        if not seen or len(held) != len(seen[0]) or not all(map(operator.is_, held, seen[0])):
            classes = [v for v in held if issubclass(type(v), type) and v.__module__ == place]
            items = list(namespace.items())
            foreign = [(f"{place}.{name}", v) for name, v in items if self.is_foreign(v)]
            seen = self._seen[place] = held, classes, foreign
        return seen[1:]
