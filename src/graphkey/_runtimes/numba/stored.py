"""All that one entry holds, and how it leaves the process as its compile would have."""

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba.core import compiler, targetconfig

from graphkey._runtimes.numba import compiled, history, warned
from graphkey._runtimes.numba.compiled import Compiled
from graphkey._runtimes.numba.history import Call, Work
from graphkey._runtimes.numba.inspecting import inspectable
from graphkey._runtimes.numba.reading import Reading
from graphkey._runtimes.numba.request import inserted
from graphkey.plugin import Transient, Unsavable
from graphkey.plugin.code import Warned


class StoredCall(NamedTuple):
    """A `Call` that can be pickled."""

    dispatcher: Any
    sig: Any
    inherited: dict[str, Any]

    @classmethod
    def of(cls, call: Call) -> "StoredCall":
        return cls(call.dispatcher(), call.sig, call.inherited)

    @property
    def call(self) -> Call:
        return Call(weakref.ref(self.dispatcher), self.sig, self.inherited)

    def result(self) -> Any:
        """None if it is not compiled."""
        return self.dispatcher.overloads.get(self.call.arguments)

    def repeat(self) -> None:
        if self.result() is None:
            with targetconfig.ConfigStack().enter(_flags(self.inherited)):
                self.dispatcher.compile(self.sig)


class Stored(NamedTuple):
    own: Compiled
    parts: list[tuple[StoredCall, Compiled]]
    callees: list[StoredCall]
    pointers: dict[str, StoredCall]  # whom the code calls by a pointer, by the builder's symbols
    warnings: list[Warned]

    @classmethod
    def of(cls, own: Call, made: Any, work: Work, given: list[Warned], read: Reading) -> "Stored":
        """Raises Unsavable."""
        known = {id(each) for each in read.dispatchers}
        parts = [(call, result) for call, result in work.parts if id(call.dispatcher()) in known]
        inside = {_identity(own), *(_identity(call) for call, _ in parts)}

        results = [made, *(result for _, result in parts)]
        symbols = [name for each in results for name in compiled.called_by_pointer(each.library)]
        pointers = {name: _definition(name, known) for name in symbols}

        reached = {_identity(each): each for each in _known_callees(work.callees, known)}
        for call in pointers.values():
            reached.setdefault(_identity(call), call)
        callees = [call for identity, call in reached.items() if identity not in inside]

        # A callee repeats its own warnings, and only if it is not compiled yet.
        overloads = filter(None, map(history.overload_for, callees))
        theirs = {text for overload in overloads for text in overload.warnings}
        return cls(
            own=Compiled.of(made),
            parts=[(StoredCall.of(call), Compiled.of(result)) for call, result in parts],
            callees=[StoredCall.of(call) for call in callees],
            pointers={name: StoredCall.of(call) for name, call in pointers.items()},
            warnings=warned.without_paths([w for w in given if w.text not in theirs], read.objects),
        )

    def prepare(self) -> None:
        """Raises Transient if it cannot be loaded. That leaves nothing of its own behind."""
        for code in (self.own, *(code for _, code in self.parts)):
            code.prepare()
        for call, code in self.parts:
            if (had := call.result()) and had.signature != code.signature:
                reason = f"`{call.dispatcher.__name__}` is compiled already, for another result"
                raise Transient("not loaded", reason)

    def rebuilt(self, settings: str) -> Any:
        """The function's own result, with its parts installed and every pointer set."""
        made = self.own.rebuilt()
        for call, code in self.parts:
            if call.result() is None:
                part = inserted(inspectable(code.rebuilt(), call.dispatcher))
                call.dispatcher.add_overload(part)
                history.note_compiled(history.Overload(call.call, settings), part)
        for symbol, call in self.pointers.items():
            compiled.point_at(symbol, call.result() or made)  # all are installed but this one
            history.definitions[symbol] = call.call
        return made


def _identity(call: Call) -> tuple[int, Any]:
    return id(call.dispatcher()), call.arguments


def _known_callees(calls: list[Call], known: set[int]) -> Iterator[Call]:
    """An overload's dispatcher is made anew by each process, so its callees stand in for it."""
    waiting, seen = list(calls), set()
    for call in waiting:
        if id(call.dispatcher()) in known:
            yield call
        elif _identity(call) not in seen and (overload := history.overload_for(call)):
            seen.add(_identity(call))
            waiting += overload.callees


def _definition(symbol: str, known: set[int]) -> Call:
    call = history.definitions.get(symbol)
    if call is None or id(call.dispatcher()) not in known:
        raise Unsavable("it and an overload call each other", None)
    return call


def _flags(inherited: dict[str, Any]) -> Any:
    flags = compiler.Flags()
    flags.fastmath = set(inherited.get("fastmath", ()))
    flags.forceinline = "forceinline" in inherited
    flags.nrt = "no nrt" not in inherited
    return flags
