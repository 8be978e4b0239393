"""What the cache is asked for, and what it answers."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from graphkey._keys.key import Key
from graphkey._store.local import Entry

if TYPE_CHECKING:
    from pathlib import Path

Builder = Callable[["Path", "Path"], dict[str, Any] | None]
"""Fills the first folder, and may use the second for scratch."""


class Job(NamedTuple):
    key: Key
    builders: Callable[[], Iterable[Builder]]
    load: Callable[[str, dict[str, Any]], Any]
    unchanged: Callable[[], bool] = lambda: True


class Found(NamedTuple):
    entry: Entry
    loaded: Any
    tier: str | None  # None if it was built
    kind: str  # what `cache stats` counts it under
    reason: str
