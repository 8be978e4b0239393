"""Looks for a job's entry on this machine."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from graphkey._base.errors import UncacheableError, one_line
from graphkey._base.failures import CacheFailure, Corrupt, Transient
from graphkey._core import running
from graphkey._core.job import AnyJob, Completed, IndexedJob, Job, Mismatch
from graphkey._core.key import CONDITIONS, NO_TOOLCHAIN, TOOLCHAIN, Key
from graphkey._core.outcome import Outcome, Reason
from graphkey._core.process import ProcessCache
from graphkey._store.attempts import attempt, own_key
from graphkey._store.entries import Entry
from graphkey._store.hints import VERIFIED
from graphkey._store.manifest import Manifest

T = TypeVar("T")


class Lookup(Generic[T]):
    """One start's key, which for an indexed job is the cheap one, and what it has met."""

    def __init__(self, job: AnyJob[T], cache: ProcessCache) -> None:
        self.job, self.cache, self.settings, self.store = job, cache, cache.settings, cache.open()
        assert isinstance(job, Job | IndexedJob)
        key = job.key() if isinstance(job, Job) else job.cheap_key()
        self.key = job.whole_key(key)
        if key.components.get(TOOLCHAIN) == NO_TOOLCHAIN:
            built = (self.key.extended({TOOLCHAIN: str(n)}) for _, n in cache.candidates(self.key))
            self.key = next((each for each in built if cache.entry(each)), self.key)
        self.refused: dict[str, Reason] = {}  # the candidates that do not hold, by their keys
        self.own_key = own_key(self.key)
        self.warnings: list[str] = []  # of which the start logs the first
        self.damage: Corrupt | None = None
        self.verified: bool | None = None
        self.salvaged: T | None = None  # what a build made that was not stored

    def suitable(self) -> Iterator[Key]:
        """The keys under which this machine may have an entry for the start."""
        if isinstance(self.job, Job):
            yield self.key
            return
        for candidate in self.cache.listed(self.key):
            try:
                entry = candidate not in self.refused and self.store.read(candidate)
            except Corrupt as damage:
                self.found_damaged(candidate, damage)
                continue
            if entry and self.suits(entry.manifest):
                yield self.key_of(entry.manifest)

    def go_on(self, elsewhere: running.Elsewhere) -> None:
        self.refused[self.key] = elsewhere.reason
        self.key = elsewhere.key
        self.own_key = own_key(self.key)

    def found_damaged(self, digest: str, damage: Corrupt) -> None:
        self.damage = damage
        self.warnings.append(f"the entry was damaged: {damage}")
        self.store.remove(digest, damage.label)

    def suits(self, candidate: Manifest) -> bool:
        """An index only points the way. It is the candidate's own manifest that is believed."""
        assert isinstance(self.job, IndexedJob)
        if self.key_of(candidate) != candidate.key_digest:
            return False
        reason = running.why_not(candidate) if self.job.runtime else None
        if reason := reason or self.job.why_not(candidate.details[CONDITIONS]):
            self.refused[candidate.key_digest] = reason
        return reason is None

    def key_of(self, candidate: Manifest) -> Key:
        return self.key.extended({CONDITIONS: candidate.key.get(CONDITIONS, "")})

    def noted(self, outcome: Outcome[T]) -> Outcome[T]:
        warning = self.warnings[0] if self.warnings else ""
        key = outcome.key or self.key
        return outcome._replace(key=key, verified=self.verified, warning=warning)

    def settled(self, outcome: Outcome[T]) -> Outcome[T]:
        if outcome.entry:
            self.cache.used(
                outcome.entry, written=outcome.tier != "local", numerous=self.job.numerous
            )
        if outcome.name == "hit" and outcome.key:
            self._keep_listed(outcome.key)
        return self.noted(outcome)

    def _keep_listed(self, key: Key) -> None:
        if isinstance(self.job, IndexedJob):
            self.cache.note_hit(self.key, key)
        elif (compiler := key.components.get(TOOLCHAIN, NO_TOOLCHAIN)) != NO_TOOLCHAIN:
            self.cache.note_hit(key.extended({TOOLCHAIN: NO_TOOLCHAIN}), key, compiler)


def find(lookup: Lookup[T]) -> Outcome[T] | None:
    """An entry is a hit only once it has loaded."""
    keys = () if lookup.settings.refresh else lookup.suitable()
    return next(filter(None, (_loaded(lookup, key) for key in keys)), None)


def _loaded(lookup: Lookup[T], key: Key) -> Outcome[T] | None:
    store = lookup.store
    try:
        if (entry := store.find(key)) is None:
            return None
        store.mark_used(entry)
        if isinstance(lookup.job, Job):
            running.check(lookup.job, key, entry.manifest)
        tier = "remote" if lookup.cache.just_fetched(entry) else "local"
        try:
            note = _verify(lookup, entry) if lookup.settings.verify else ""
            with attempt(store, lookup.own_key):
                value = lookup.job.load(entry)
        except (CacheFailure, UncacheableError):
            raise
        except Mismatch as mismatch:
            lookup.refused[key] = mismatch.reason
            return None
        except Exception as error:
            _blame(lookup, entry, tier, error)
            return None
    except Corrupt as damage:
        lookup.found_damaged(key, damage)
        return None
    running.inherit(lookup.job, entry.manifest)
    if isinstance(value, Completed):
        return Outcome("miss", value.value, value.reason, key, entry)
    # What was loaded must be what was checked, and not what took its place since. An indexed
    # job's load may leave its mark on the runtime, so it asks that for itself, and before.
    has_checked = lookup.job.reads_first or isinstance(lookup.job, IndexedJob)
    sound = has_checked or entry.in_place() or lookup.cache.amended == key
    reason = Reason(tier, f"found in the {tier} cache{note}")
    return Outcome("hit", value, reason, key, entry) if sound else None


def _verify(lookup: Lookup[T], entry: Entry) -> str:
    lookup.verified, how = lookup.job.verify(entry)
    if lookup.verified is False:
        raise Corrupt(f"it differs from a fresh compile: {how}", label="failed verification")
    if lookup.verified is None:
        return f"; not verified: {how}"
    lookup.store.hints.put(VERIFIED, entry.digest, entry.manifest.digest())
    return "; it agrees with a fresh compile"


def _blame(lookup: Lookup[T], entry: Entry, tier: str, error: Exception) -> None:
    """Only bytes that fail their digest are damage. The cause may be the caller's options."""
    if tier == "remote":
        lookup.warnings.append(f"its entry in the remote failed to load: {one_line(error)}")
        lookup.store.remove(entry.digest, None)
    elif entry.in_place() and lookup.store.find(entry.digest, sound=set()):
        reason = f"its entry is whole, but failed to load: {one_line(error)}"
        raise Transient("not loaded", reason, warn=True) from error
