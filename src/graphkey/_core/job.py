"""All that the core knows of a compile."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from graphkey._base.errors import Cause, UncacheableError
from graphkey._core.differences import differences
from graphkey._core.key import Key
from graphkey._core.outcome import Outcome, Reason
from graphkey._store.entries import Entry
from graphkey._store.manifest import Manifest

if TYPE_CHECKING:
    from pathlib import Path
    from types import FrameType

    from graphkey._core.draft import Draft
    from graphkey._core.process import ProcessCache
    from graphkey._identity.runtime import Runtime

T = TypeVar("T")
Conditions = dict[str, Any]  # what JSON can hold


class Subject(NamedTuple):
    """Whom an event is about. Counts are kept by `path` if there is one, and else by `name`."""

    name: str
    backend: str
    path: str | None = None
    direct: bool = False


class Cost(NamedTuple):
    """Estimates, in bytes."""

    disk: int = 0  # of the artifact
    memory: int = 0  # at the build's peak; leave it 0 if a bypass would take as much


class Verdict(NamedTuple):
    """Whether an entry agrees with a fresh compile, which is None if there is no telling."""

    agrees: bool | None
    how: str


class Mismatch(Exception):
    """Raised by a load that finds that its entry is not for this start, which then goes on."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.text)
        self.reason = reason


class Completed(NamedTuple, Generic[T]):
    """Given by a load that had to compile a part which its entry lacked. That makes a miss."""

    value: T
    reason: Reason


class AnyJob(ABC, Generic[T]):
    """What the two kinds of job share. docs/writing-a-runtime.md describes them."""

    subject: Subject
    cache: ProcessCache  # set before any method is called
    caveat = ""  # added to the start's reason, and a miss also warns of it
    numerous = False  # whether a program has many like it, to be fetched side by side
    runtime: Runtime | None = None  # if it runs Python to compile: what ran is then a condition
    tells_edits = False  # whether its `differences` are just EDITED if nothing but code differs
    revision = 1  # raise it when the entries that were stored so far may be wrong
    # Whether its load takes every byte through `Entry.read` before it changes the runtime. Such a
    # load stands even if the entry is evicted meanwhile.
    reads_first = False

    @abstractmethod
    def load(self, entry: Entry) -> T | Completed[T]:
        """What the build gave, from the entry's files alone."""

    def whole_key(self, own: Key) -> Key:
        """With the components that every key has."""
        revised = own.extended({"revision": str(self.revision)}) if self.revision != 1 else own
        return revised.completed(self.subject.backend, self.cache.settings.namespace)

    def cost(self) -> Cost:
        """A build that cannot succeed is not begun."""
        return Cost()

    def verify(self, entry: Entry) -> Verdict:
        """Under the `verify` setting."""
        return Verdict(None, "there is no way to compare it")

    def differences(self, old: Manifest, key: Key) -> list[Reason]:
        """Why an earlier entry's key is not this one."""
        return differences(old.key, key.components)

    def is_a_failure(self, error: BaseException) -> bool:
        """False for an error of the build's by which the runtime only chooses another way."""
        return True

    def meanwhile(self) -> Callable[[], T] | None:
        """What makes a value to use while another process builds. None if nothing does."""
        return None

    def write_down(self, folder: Path, key: Key, /) -> dict[str, Any] | None:
        """A table for a warm-up list, by which another process can build the same entry.

        Whatever else that takes goes into `folder`. None if another job speaks for this one.
        """
        raise UncacheableError("it cannot be written down", Cause.RUNTIME)

    def summed_up(self, own: Outcome[T], inner: Sequence[Outcome[Any]]) -> Outcome[T] | None:
        """The one event for this start and the starts inside it. None for no event.

        It is a hit only if all of them are.
        """
        others = [each for each in inner if each.name != "hit"] if own.name == "hit" else []
        return own._replace(name=others[0].name, reason=others[0].reason) if others else own


class Job(AnyJob[T]):
    """It knows its key before it compiles."""

    @abstractmethod
    def key(self) -> Key:
        """All that the artifact depends on."""

    @abstractmethod
    def build(self, draft: Draft) -> T:
        """Compile, write the artifact's files into `draft.folder`, and return what was made."""


class IndexedJob(AnyJob[T]):
    """It learns by compiling what it depends on. That is kept as the conditions of its entry."""

    numerous = True

    @abstractmethod
    def cheap_key(self) -> Key:
        """What is known beforehand. It leads to a short list of candidates."""

    @abstractmethod
    def why_not(self, conditions: Conditions) -> Reason | None:
        """None if a candidate with these conditions may be loaded."""

    @abstractmethod
    def build(self, draft: Draft) -> tuple[T, Conditions]:
        """As `Job.build`, and says under which conditions the result holds."""

    def why_none(self, reasons: Sequence[Reason]) -> Reason:
        """Which to tell, of those for which the candidates were refused, the newest first."""
        return reasons[0]

    def waits_for_others(self, frame: FrameType) -> bool:
        """Whether a build whose innermost frame this is needs those who are waiting for it."""
        return False
