"""Checks stored facts against live objects, and changes nothing while that can be helped.

Most steps only read. One that imports a module or runs the program's code waits until every fact
that can be read without it has held, and until those before it in the trace have been taken.
"""

import collections
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from graphkey._identity import looking
from graphkey._identity.facts import ANY, AS, ROOT, Fact, Reader

R = TypeVar("R", bound=Reader)
_UNREAD = object()
_MAY_RUN_CODE = frozenset({"attribute", "stored attribute", "call", "import", "module", "subclass"})


class Failure(NamedTuple):
    at: int
    found: str
    progress: int  # how many facts had held


def check(
    facts: Sequence[Fact], order: Sequence[int], new_reader: Callable[[], R]
) -> tuple[R, Failure | None]:
    """`order` lists facts as the trace came to them. The reader has the values that were found."""
    modules, reader = len(sys.modules), new_reader()
    first = _Check(facts, reader, {})
    failure = first.run(order)
    called = (reader.values[facts[at][0]] for at in first.results if facts[at][1] == "call")
    has_called = not all(map(reader.changes_nothing, called))
    if failure or not (has_called or len(sys.modules) != modules):
        return reader, failure
    # What has run may have changed what had been read before it. It does not run again.
    reader = new_reader()
    return reader, _Check(facts, reader, first.results).run(order)


class _Check:
    def __init__(self, facts: Sequence[Fact], reader: Reader, results: dict[int, Any]) -> None:
        self.reader, self.results = reader, results  # those of the steps that ran code
        self._facts = facts
        self._values = reader.values = [_UNREAD] * len(facts)
        self._waiting = collections.defaultdict[int, list[int]](list)  # by the fact that they need
        self._put_off: dict[int, None] = {}
        self._held = 0

    def run(self, order: Sequence[int]) -> Failure | None:
        if failure := self._read(range(len(self._facts))):
            return failure
        for at in (*order, *range(len(self._facts))) if self._put_off else ():
            if failure := self._force(at):
                return failure
        return None

    def _read(self, listed: Any) -> Failure | None:
        """Each that is ready and only reads, and those that have waited for it."""
        pending = collections.deque(listed)
        while pending:
            at = pending.popleft()
            if (needed := self._needed_by(at)) is not None:
                self._waiting[needed].append(at)
            elif self._must_wait(at):
                self._put_off[at] = None
            elif failure := self._compare(at):
                return failure
            elif at in self._waiting:
                pending += self._waiting.pop(at)
        return None

    def _force(self, at: int) -> Failure | None:
        """Takes its step and those that lead to it, whatever they run."""
        while self._values[at] is _UNREAD:
            first = at
            while (needed := self._needed_by(first)) is not None:
                first = needed
            modules = len(sys.modules)
            self._put_off.pop(first, None)
            failure = self._compare(first)
            self.results[first] = self._values[first]
            ready = self._waiting.pop(first, [])
            if len(sys.modules) != modules:  # some have waited only for a module
                ready, self._put_off = [*ready, *self._put_off], {}
            if failure := failure or self._read(ready):
                return failure
        return None

    def _needed_by(self, at: int) -> int | None:
        parent, step, argument, expected = self._facts[at]
        if parent != ROOT and self._values[parent] is _UNREAD:
            return parent
        if step == "subclass" and self._values[argument] is _UNREAD:
            return int(argument)
        if expected.startswith(AS) and self._values[same := int(expected[len(AS) :])] is _UNREAD:
            return same
        return None

    def _must_wait(self, at: int) -> bool:
        parent, step, argument, _ = self._facts[at]
        if step not in _MAY_RUN_CODE or at in self.results:
            return False
        if step in ("import", "module"):
            return argument not in sys.modules
        if step in ("call", "subclass"):
            return True
        holder = self._values[parent]
        is_a_module = looking.is_a(holder, types.ModuleType)
        if is_a_module and argument not in looking.attributes_of(holder):
            return True  # an import may add it
        return self.reader.runs_code(holder, argument)

    def _compare(self, at: int) -> Failure | None:
        parent, step, argument, expected = self._facts[at]
        self.reader.at = at
        known = at in self.results
        self._values[at] = self.results[at] if known else self.reader.take(parent, step, argument)
        found = self.reader.described(at, by_type=expected.startswith(ANY))
        if found != expected:
            return Failure(at, found, self._held)
        self._held += 1
        return None
