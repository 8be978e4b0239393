"""How a start ends."""

from typing import Generic, Literal, NamedTuple, TypeVar

from graphkey._base.failures import CacheFailure
from graphkey._core.key import Key
from graphkey._store.entries import Entry

T = TypeVar("T")
OutcomeName = Literal["hit", "miss", "pending", "bypass"]


class Reason(NamedTuple):
    label: str  # what `cache stats` counts it under; for a hit, the tier
    text: str


class Outcome(NamedTuple, Generic[T]):
    """`verified` is set if an entry was compared with a fresh compile."""

    name: OutcomeName
    value: T
    reason: Reason
    key: Key | None = None
    entry: Entry | None = None
    failure: CacheFailure | None = None
    verified: bool | None = None
    warning: str = ""
    seconds: float = 0.0
    seconds_saved: float = 0.0
    seconds_lost: float = 0.0

    @property
    def tier(self) -> str | None:
        return self.reason.label if self.name == "hit" else None


def bypass(failure: CacheFailure, value: T, key: Key | None = None) -> Outcome[T]:
    # Its frames would keep the caller's model alive until the next garbage collection.
    failure.__traceback__ = failure.__cause__ = failure.__context__ = None
    return Outcome("bypass", value, Reason(failure.label, str(failure)), key, failure=failure)
