"""Torch's tables and namespaces are large, and each compile asks what is in them."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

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
