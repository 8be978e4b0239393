"""Torch's tables and namespaces are large, and each compile asks what is in them."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

from torch._C._dynamo.guards import dict_version

T = TypeVar("T")
_MOST_REMEMBERED = 8192
_known: dict[tuple[object, int], tuple[Any, Any, Any]] = {}
_seen_modules: set[str] = set()
_torchs_modules: list[str] = []


def unless_changed(read: Callable[..., T], *tables: dict[Any, Any]) -> T:
    """`read(*tables)`, which is not called again while nothing is written to any of them."""
    versions, place = [*map(dict_version, tables)], (read, id(tables[0]) if tables else 0)
    if (known := _known.get(place)) is None or known[0] != versions:
        if len(_known) > _MOST_REMEMBERED:
            _known.clear()
        known = _known[place] = versions, tables, read(*tables)
    return cast(T, known[2])


class EachUnlessChanged(Generic[T]):
    """The same for thousands of tables, of which few give anything and few change."""

    def __init__(self, read: Callable[[dict[Any, Any]], list[T]]) -> None:
        self._read = read
        self._versions: set[tuple[int, int]] = set()
        self._found: dict[int, tuple[dict[Any, Any], list[T]]] = {}

    def __call__(self, tables: Sequence[dict[Any, Any]]) -> list[tuple[dict[Any, Any], list[T]]]:
        versions = set(zip(map(id, tables), map(dict_version, tables), strict=True))
        if changed := {place for place, _ in versions - self._versions}:
            for table in (each for each in tables if id(each) in changed):
                self._found.pop(id(table), None)
                if found := self._read(table):
                    self._found[id(table)] = table, found
        self._versions = versions
        return list(self._found.values())


def held(module: str, name: str) -> Any:
    """Empty while its module is not imported."""
    return getattr(sys.modules.get(module), name, _NOTHING)


_NOTHING: dict[Any, Any] = {}


def namespaces_in(prefixes: tuple[str, ...]) -> Sequence[dict[str, Any]]:
    """Those of the modules of torch that are imported and have such a name, by name."""
    if new := sys.modules.keys() - _seen_modules:
        _seen_modules.update(new)
        _torchs_modules.extend(
            n for n in new if n.startswith("torch.") and ".compile_tasks." not in n
        )
    return _namespaces(prefixes, len(_torchs_modules))


@functools.lru_cache(maxsize=4)
def _namespaces(prefixes: tuple[str, ...], count: int) -> list[dict[str, Any]]:
    names = sorted(name for name in _torchs_modules if name.startswith(prefixes))
    return [module.__dict__ for name in names if (module := sys.modules.get(name))]
