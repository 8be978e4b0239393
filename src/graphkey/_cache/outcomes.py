"""The three ways in which a start ends."""

from typing import Any, Literal, NamedTuple

from graphkey._backends.request import Request
from graphkey._base.failures import CacheFailure
from graphkey._cache.key import Key
from graphkey._cache.snapshot import Snapshot
from graphkey._store.entries import Entry

NOT_LOADED: Any = object()

OutcomeName = Literal["hit", "miss", "bypass"]
Tier = Literal["local", "remote"]


class Reason(NamedTuple):
    label: str  # what `cache stats` counts it under
    text: str


class Hit(NamedTuple):
    entry: Entry
    loaded: Any
    tier: Tier
    note: str = ""  # what a comparison with a fresh compile showed


class Built(NamedTuple):
    entry: Entry
    loaded: Any
    why: Reason


class Bypass(NamedTuple):
    failure: CacheFailure
    loaded: Any


class Start(NamedTuple):
    """A start that has ended. `verified` is set if a hit was compared with a fresh compile."""

    request: Request
    snapshot: Snapshot | None
    key: Key | None
    outcome: Hit | Built | Bypass
    name: OutcomeName
    reason: str
    seconds: float
    seconds_saved: float
    verified: bool | None
