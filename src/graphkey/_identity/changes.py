"""What a program has changed in a library: all that is not as the library itself left it.

Each module is noted as its import ends, with the classes, objects and tables that it leads to. What
changes while the library imports or compiles is its own work. Any other change is the program's.
"""

import contextlib
import os
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from graphkey._base.errors import Cause, UncacheableError
from graphkey._base.failures import internal_fault
from graphkey._base.interruptions import interruptible
from graphkey._base.patches import unpatched
from graphkey._base.resources import collector_paused
from graphkey._identity import looking
from graphkey._identity.holders import ABSENT, CLASS, MODULE, Change, Holder, Holders
from graphkey._identity.library import Library
from graphkey._identity.sources import OWN_FOLDER
from graphkey._identity.unproved import Doubts, SeenLate, is_written_by_its_module

# Python writes these itself.
_PYTHONS = frozenset(
    """__abstractmethods__ __annotations__ __annotations_cache__ __builtins__ __cached__ __doc__
    __loader__ __slotnames__ __spec__ __warningregistry__ _abc_impl""".split()
)
# pytest adds such names to each module called `test_*`, a library's too, for its assertions.
_PYTESTS_PREFIX = "@py"
# Python empties this module at its end. A library's native parts report what is alive after that.
_alive: list[Holders] = []


class Changes:
    def __init__(self, library: Library) -> None:
        self._library = library
        _alive.append(Holders(library.version_of))
        self._holders: Holders = weakref.proxy(_alive[-1])
        self._modules: set[str] = set()
        self._own_modules: list[str] = []  # the library's, in the order of their imports
        self._unproved: list[SeenLate] = []
        self._doubts = Doubts(library)
        self._taken_out_unseen: list[Change] = []
        self._found: dict[Holder, list[Change]] = {}
        self._depth = 0
        self._fault: tuple[str, Cause] | None = None
        self._is_watching = False
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]

    @interruptible
    def watch(self) -> None:
        """A hook calls it, at best just as the library's import ends."""
        with self._guarded():
            if self._is_watching:
                return
            self._is_watching = True
            spec = sys.modules[self._library.packages[0]].__spec__
            self._note_modules(are_fresh=getattr(spec, "_initializing", False))
            sys.meta_path.insert(0, _ImportWatcher(self))

    def found(self) -> list[Change]:
        """Sorted by place. While the library works, they are those from before it began.

        Raises UncacheableError.
        """
        self.watch()
        with self._guarded():
            if not self._depth:
                self._look()
            self._settle_doubts()
            listed = [change for changes in self._found.values() for change in changes]
            listed += self._taken_out_unseen
        if self._fault:
            reason, cause = self._fault
            raise UncacheableError(reason, cause)
        return sorted(listed, key=lambda change: change.place)

    @contextlib.contextmanager
    def by_the_library(self) -> Iterator[None]:
        """Put it around a compile, and around a load."""
        self.begin_work()
        try:
            yield
        finally:
            self.end_work()

    @interruptible
    def begin_work(self) -> None:
        self.watch()
        with self._guarded():
            if not self._depth:
                self._look()
        self._depth += 1

    @interruptible
    def end_work(self) -> None:
        self._depth -= 1
        with self._guarded():
            if self._depth:
                return
            for holder in self._holders.touched():
                holder.accept(self._is_own_work)
                self._compare(holder)
            self._note_modules(are_fresh=True)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """It runs inside the program's imports. After an error there is no telling what changed."""
        with self._lock, collector_paused():
            try:
                yield
            except UncacheableError as refusal:
                self._fault = str(refusal), refusal.cause
            except Exception as error:
                self._fault = internal_fault(error), Cause.OTHER

    def wants_to_see(self, module: str) -> bool:
        return not self._depth and module.partition(".")[0] in self._library.packages

    def _look(self) -> None:
        self._note_modules(are_fresh=False)
        for holder in self._holders.touched():
            self._compare(holder)

    def _settle_doubts(self) -> None:
        """It takes long, so it waits until somebody asks."""
        while self._unproved and not self._fault:
            self._prove(self._unproved[0])
            del self._unproved[0]

    def _prove(self, late: SeenLate) -> None:
        from graphkey._identity import fresh

        taken_out = fresh.compare(self._library, late)
        self._taken_out_unseen += filter(self._counts, taken_out)
        while late.holders:
            holder = late.holders.pop()
            # What was found since counts no longer if the holder turns out to be a cache.
            changes = self._found.pop(holder, []) + holder.disown(self._doubts.is_doubtful)
            if counted := [each for each in changes if self._counts(each)]:
                self._found[holder] = counted

    def _compare(self, holder: Holder) -> None:
        if counted := [each for each in holder.changes() if self._counts(each)]:
            self._found[holder] = counted
        else:
            self._found.pop(holder, None)

    def _counts(self, change: Change) -> bool:
        name = change.key if type(change.key) is str else ""
        if name in _PYTHONS or (change.holder.kind == MODULE and name.startswith(_PYTESTS_PREFIX)):
            return False
        if _is_graphkeys(change):
            return False
        if looking.is_a(change.value, type(sys)) and change.place == looking.home_of(change.value):
            return False  # a package gains each module that is imported
        if self._library.skips(change.place) or self._library.is_state(change):
            return False
        return not self._is_in_a_cache(change) or self._library.is_foreign(change.value)

    def _is_in_a_cache(self, change: Change) -> bool:
        """That is a table which its module fills, and which is empty when its import ends."""
        return change.holder.began_empty and is_written_by_its_module(change)

    def _is_own_work(self, change: Change) -> bool:
        """A table may well keep the program's functions. A module or a class has no reason to."""
        is_a_namespace = change.holder.kind in (MODULE, CLASS)
        is_code = is_a_namespace and callable(change.value)
        return not (is_code and self._library.is_foreign(change.value))

    def _note_modules(self, *, are_fresh: bool) -> None:
        if not (new := sys.modules.keys() - self._modules):
            return
        self._modules |= new
        library = self._library
        # They are listed as their imports end, so a table is first met in the module that made it.
        in_order = (name for name in sys.modules.copy() if name in new)
        names = [name for name in in_order if name.partition(".")[0] in library.packages]
        self._own_modules += names
        holders = self._holders.add_modules(names, library.opens, library.skips)
        holders = [each for each in holders if not library.is_all_state(each)]
        self._holders.watch(holders)
        if holders and not are_fresh:
            places = dict(self._holders.places)
            self._unproved.append(SeenLate(holders, [*self._own_modules], places))


def _is_graphkeys(change: Change) -> bool:
    """A hook around what the library has there, or a function that graphkey has added."""
    value = change.value
    if type(value) in (staticmethod, classmethod):
        value = value.__func__
    if type(value) is not types.FunctionType or not value.__code__.co_filename.startswith(
        OWN_FOLDER
    ):
        return False
    first = change.holder.first(change.key)
    first = first.__func__ if type(first) in (staticmethod, classmethod) else first
    return first is ABSENT or unpatched(value) is unpatched(first)


class _ImportWatcher:
    """It wraps no loader, as a warning of the module's would then be blamed on graphkey."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._asking: set[tuple[int, str]] = set()  # as another finder may ask all the others too

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        question = threading.get_ident(), name
        if question in self._asking or not self._changes.wants_to_see(name):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (each for each in later if hasattr(each, "find_spec"))
        self._asking.add(question)
        try:
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._asking.remove(question)
        if type(spec) is ModuleSpec:
            vars(spec)["_changes"] = self._changes
            spec.__class__ = _WatchedSpec
        return spec


class _WatchedSpec(ModuleSpec):
    """Python sets `_initializing` before and after it runs a module."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and value:
            vars(self)["_changes"].begin_work()
        elif name == "_initializing":
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            vars(self).pop("_changes").end_work()
