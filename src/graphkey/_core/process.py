"""The cache as one process has it, from its first start to its end."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from graphkey._base.digest import hex_digest
from graphkey._base.errors import GraphkeyError
from graphkey._base.failures import StoreUnusable
from graphkey._base.interruptions import interruptible
from graphkey._base.program import program_name
from graphkey._base.settings import Settings
from graphkey._core.key import Key
from graphkey._identity.remembering import memories
from graphkey._remote.uploads import FOLDER as UNSENT
from graphkey._store.entries import Entry, Store
from graphkey._store.hints import WORKED_OUT
from graphkey._store.manifest import INDEX
from graphkey._store.orders import FOLDER as ORDERS
from graphkey._store.programs import ProgramList
from graphkey._store.runs import RunLog

if TYPE_CHECKING:
    from types import FrameType

    from graphkey._core.transfers import Transfers
    from graphkey._store.staging import Change

_MOST_CANDIDATES = 64
# A hit is noted again once it is this old, or once so many other candidates have been hit.
_RENEWAL_SECONDS, _SAFE_PLACES = 24 * 3600, _MOST_CANDIDATES // 4


class StoredMemory:
    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, subject: str) -> Any:
        return self._store.hints.get(WORKED_OUT, subject)

    def put(self, subject: str, value: Any) -> None:
        self._store.hints.put(WORKED_OUT, subject, value)


class ProcessCache:
    """It holds no thread, descriptor or child between two starts. Get it with `of`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.program = settings.program or program_name()
        self.run_log = RunLog(self.program)
        self.indexes: set[str] = set()  # the keys of those that this process has added to
        self.started: set[str] = set()  # the keys of the candidates that this process has had
        self.amended = ""  # the key whose entry this process replaced last
        self._store: Store | None = None
        self._lists: dict[str, ProgramList] = {}

    @staticmethod
    def of(settings: Settings) -> ProcessCache:
        return _caches(settings, os.getpid())

    def check_enabled(self) -> None:
        if self.settings.disable:
            raise StoreUnusable("disabled", "the cache is disabled")

    def open(self) -> Store:
        """Raises StoreUnusable. Each start asks, as the folder can change hands at any time."""
        self._store = None
        self._store = store = Store.open(self.settings)
        memories[:] = [StoredMemory(store)] if self.settings.memo else []
        return store

    @property
    def store(self) -> Store:
        return self._store or self.open()

    @property
    def usable_store(self) -> Store | None:
        return self._store or Store.if_usable(self.settings)

    @functools.cached_property
    def transfers(self) -> Transfers:
        from graphkey._core.transfers import Transfers

        return Transfers(self.settings, self.program, lambda: self.store)

    def is_built(self, key: str) -> bool:
        """For a start that was left pending. It is quick enough to ask at each call."""
        return bool((store := self._store) and store.has(key))

    def is_ordered(self, key: str) -> bool:
        """Whether a build that was left for later is still to be done."""
        return bool((store := self._store) and os.path.isdir(store.directory.path(ORDERS, key)))

    def just_fetched(self, entry: Entry) -> bool:
        """Whether it came from the remote for this process, which has not used it yet."""
        return "transfers" in vars(self) and self.transfers.just_fetched(entry)

    def used(self, entry: Entry, *, written: bool, numerous: bool = True) -> None:
        """Note it for the program, finish an upload that was left, and hold the size limit."""
        store = self.store
        if (listed := self._lists.get(store.directory.named)) is None:
            listed = self._lists[store.directory.named] = ProgramList(store.directory, self.program)
        listed.add(entry.digest)
        if self.settings.remote:
            if not written and os.path.exists(store.directory.path(UNSENT, entry.digest)):
                self.transfers.share(entry.digest, numerous)
            if numerous:
                self.transfers.note_use(entry)
        if written or store.hints.written:
            from graphkey._store.tidying import tidy

            tidy(store, self.settings.max_size, keep=entry.digest)

    @interruptible
    def amend(self, key: str, change: Change) -> None:
        """Replace an entry by a copy that `change(folder)` has altered, if that can be done."""
        from graphkey._remote.signatures import Trust
        from graphkey._store.staging import amend

        with contextlib.suppress(OSError, GraphkeyError):
            store = self.open()
            trust, limit = Trust(self.settings), self.settings.max_size
            changed = amend(store, key, change, limit, lambda old: trust.can_vouch_for(old, store))
            if changed and (entry := store.read(key)):
                self.amended = key
                if self.settings.remote:
                    self.transfers.share(key, numerous=True)
                self.used(entry, written=True)

    @contextlib.contextmanager
    def one_at_a_time(self, key: str, needs_them: Callable[[FrameType], bool]) -> Iterator[None]:
        """For compiling a part that is to join an entry, while other processes wait."""
        from graphkey._store.locks import building

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError, GraphkeyError):
                name, timeout = hex_digest(f"amend {key}".encode()), self.settings.lock_timeout
                stack.enter_context(building(self.open(), name, timeout, needs_them))
            yield

    def listed(self, cheap: Key) -> list[str]:
        """The keys of a cheap key's candidates, the newest first, as this machine knows them."""
        from graphkey._store.index import read_index

        return [each.key for each in read_index(self.store, self.index_key(cheap))]

    def candidates(self, cheap: Key) -> Iterator[tuple[str, Any]]:
        """Each with the note that its index has on it. The remote is asked last."""
        from graphkey._store.index import read_index

        key = self.index_key(cheap)
        yield from (seen := {each.key: each.note for each in read_index(self.store, key)}).items()
        if self.settings.remote and self.transfers.fetch(key, [], numerous=True):
            yield from ((c.key, c.note) for c in read_index(self.store, key) if c.key not in seen)

    def add_candidate(self, cheap: Key, key: str, note: Any = None) -> None:
        """Put an entry first in the index of a cheap key."""
        from graphkey._store.index import Candidate, empty_index, merge_index

        index = self.index_key(cheap)
        with contextlib.suppress(OSError, GraphkeyError):
            merge_index(self.store, empty_index(index.components), [Candidate(str(key), note)])
            self.indexes.add(index)
            if self.settings.remote:
                self.transfers.share(index, numerous=True)
            if entry := self.store.read(index):
                self.used(entry, written=True)

    def note_hit(self, cheap: Key, key: str, note: Any = None) -> None:
        """Keep a candidate in its index, here and in the remote, however many others are built."""
        from graphkey._store.index import Candidate, empty_index, last_hit, merge_index, read_index

        store, index = self.store, self.index_key(cheap)
        now, latest = store.clock(), last_hit(read_index(store, index))[:_SAFE_PLACES]
        if any(each.key == key and abs(now - each.hit) < _RENEWAL_SECONDS for each in latest):
            return
        with contextlib.suppress(OSError, GraphkeyError):
            if store.directory.writable():
                merge_index(store, empty_index(index.components), [Candidate(str(key), note, now)])
                if self.settings.remote:
                    self.transfers.share_in_passing(index)

    def entry(self, digest: str) -> Entry | None:
        """A candidate's entry, checked, from this machine or the remote."""
        with contextlib.suppress(OSError, GraphkeyError):
            entry = (store := self.store).find(digest)
            if not entry and self.settings.remote and self.transfers.fetch(digest, [], True):
                entry = store.find(digest)
            return entry
        return None

    def index_key(self, cheap: Key) -> Key:
        marked = Key(cheap.components | {INDEX: f"candidates, at most {_MOST_CANDIDATES}"})
        return marked.completed("", self.settings.namespace)


_caches: Callable[[Settings, int], ProcessCache] = functools.lru_cache(maxsize=16)(
    lambda settings, process: ProcessCache(settings)
)
