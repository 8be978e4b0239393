"""Finds backends and front ends by their entry points."""

import functools
import importlib
import sys
from collections.abc import Mapping
from typing import Any

from graphkey._base.errors import GraphkeyError, one_line, unknown_name


class Plugins:
    """The classes of one entry point group.

    `built_in` repeats graphkey's own entry points, because a scan takes longer than a whole hit.
    """

    def __init__(self, kind: str, group: str, built_in: Mapping[str, str]) -> None:
        self.group = group
        self.built_in = built_in
        self._kind = kind

    def others(self) -> list[str]:
        return sorted(_scan(self.group, tuple(sys.path)).keys() - self.built_in.keys())

    def names(self) -> list[str]:
        return [*self.built_in, *self.others()]

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self.others()

    def make(self, name: str) -> Any:
        """A new instance, with its `registered_name` set. A built-in one may raise ImportError."""
        if name in self.built_in:
            module, _, class_name = self.built_in[name].partition(":")
            made = getattr(importlib.import_module(module), class_name)()
        elif name in self.others():
            try:
                made = _scan(self.group, tuple(sys.path))[name].load()()
            except Exception as error:
                cause = one_line(error)
                raise GraphkeyError(f"the {name} {self._kind} failed to load: {cause}") from error
        else:
            raise unknown_name(self._kind, name, self.names())
        vars(made)["registered_name"] = name
        return made


@functools.lru_cache(maxsize=4)
def _scan(group: str, search_path: tuple[str, ...]) -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=group)}
