"""One compile of Numba's as a job.

Numba itself installs the code. It gets it from a stand-in for its own cache, which may be stale.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import caching, compiler, sigutils, targetconfig
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target

from graphkey._runtimes.numba import history, key, saving
from graphkey._runtimes.numba.history import Overload
from graphkey._runtimes.numba.reading import Reading, declared
from graphkey._support import Unsavable
from graphkey.plugin import (
    Draft,
    Entry,
    Job,
    Key,
    Manifest,
    OwnError,
    Reason,
    Subject,
    UncacheableError,
    carry,
)

_CODE = "code.pickle"


class _StandIn(caching.NullCache):  # type: ignore[misc]
    def __init__(self, load: Callable[[Any], Any] = lambda context: None) -> None:
        self._load, self.made = load, None

    def load_overload(self, sig: Any, context: Any) -> Any:
        return self._load(context)

    def save_overload(self, sig: Any, made: Any) -> None:
        self.made = made


class _NumbaJob(Job[Any]):
    numerous = True
    write_down = carry
    cache_attribute = "_cache"

    def __init__(self, owner: Any, function: Any, call: Callable[[], Any], *given: Any) -> None:
        self._owner, self._function, self._call, self._given = owner, function, call, given
        self.subject = Subject(function.__qualname__, "numba")

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        return key.explained(old.key, new.components)

    def _called_with(self, stand_in: _StandIn) -> Any:
        own = getattr(self._owner, self.cache_attribute)
        setattr(self._owner, self.cache_attribute, stand_in)
        try:
            return self._call()
        finally:
            setattr(self._owner, self.cache_attribute, own)

    def _compiled(self, draft: Draft) -> tuple[Any, Any]:
        """The call's value, and what Numba would have saved."""
        try:
            value = self._called_with(stand_in := _StandIn())
        except Exception as error:
            raise OwnError(error) from None
        draft.value = True if value is None else value  # a callback's compile gives nothing
        return draft.value, stand_in.made


class _CodeJob(_NumbaJob):
    def signature(self) -> Any:
        return self._given[0]

    def parts(self) -> tuple[Any, ...]:
        """What is compiled, and how."""
        return (self._owner,)

    def key(self) -> Key:
        types = sigutils.normalize_signature(self.signature())
        self._reading = Reading()
        self._code = key.code_of(self._reading, self.parts(), types)
        components = {
            **self._code,
            "inputs": Reading().of(types),
            **key.callees_of(self._reading, self._owner),
            **key.surroundings(),
        }
        self._key = Key(components, {"name": f"{self._function.__module__}.{self.subject.name}"})
        return self._key

    def build(self, draft: Draft) -> Any:
        try:
            with _collecting() as callees:
                value, made = self._compiled(draft)
            self._check(made)
            known = {id(each) for each in self._reading.dispatchers}
            callees = [pair for pair in callees if id(pair[0]) in known]
            data = saving.dumps((callees, _reduced(made)), self._reading.objects)
        except Exception:
            history.note_unknown(self._function)
            raise
        self._note(made)
        (draft.folder / _CODE).write_bytes(data)
        draft.details["symbols"] = saving.needed_symbols(made.library)
        return value

    def load(self, entry: Entry) -> Any:
        callees, reduced = saving.loads(Path(entry.file(_CODE)).read_bytes(), self._reading.objects)
        *_, preparations, _ = reduced
        for prepare in preparations:
            prepare()
        saving.provide_symbols(entry.manifest.details["symbols"], cpu_target.target_context)
        # A real compile leaves its callees compiled too, with their globals as they are now.
        with _collecting():
            for callee, (sig, inherited) in callees:
                with targetconfig.ConfigStack().enter(_flags(inherited)):
                    callee.compile(sig)

        def rebuilt(context: Any) -> Any:
            made = compiler.CompileResult._rebuild(context, *reduced)
            made.library._reload_init.update(preparations)
            history.loaded.add(made.library)
            self._note(made)
            return made

        return self._called_with(_StandIn(rebuilt))

    def _check(self, made: Any) -> None:
        """What is unsavable is remembered, so that the next start may use Numba's own cache."""
        if made.objectmode or made.lifted:
            raise Unsavable("it is compiled in object mode", None)
        if _has_debug_information(made):
            raise Unsavable("its debug information has the paths of its files", None)
        saving.check_storable(made.library)
        types = sigutils.normalize_signature(self.signature())
        if key.code_of(Reading(), self.parts(), types) != self._code:
            raise UncacheableError("its compile changed something that it reads")

    def _note(self, made: Any) -> None:
        history.symbols[made.fndesc.mangled_name] = self._key
        overload = Overload(self.signature(), key.inherited_flags())
        history.overloads.setdefault(self._function, []).append(overload)
        if history.thread.callees is not None:
            history.thread.callees.append((self._owner, overload))


class FunctionJob(_CodeJob):
    """Of `jit` or `njit`."""


class UfuncJob(_CodeJob):
    """Of the function that `vectorize` or `guvectorize` applies to each element."""

    cache_attribute = "cache"

    def parts(self) -> tuple[Any, ...]:
        _, flags, variables = self._given
        return self._owner, flags, declared(variables)


class CallbackJob(_CodeJob):
    """Of `cfunc`."""

    def signature(self) -> Any:
        return self._owner._sig

    def parts(self) -> tuple[Any, ...]:
        how = self._owner._compiler
        return "cfunc", self._function, how.targetoptions, declared(how.locals), how.pipeline_class


class LoopJob(_NumbaJob):
    """Of the loop that `guvectorize` puts around a function which is compiled already."""

    cache_attribute = "cache"

    def key(self) -> Key:
        wrapper, self.subject = self._owner, Subject(f"the loop of {self.subject.name}", "numba")
        inner = history.symbols[wrapper.fndesc.mangled_name]
        components = {
            "code": f"{inner} {self._given[0]}",
            "inputs": f"{wrapper.sin} {wrapper.sout}",
        }
        return Key(components, {"name": self.subject.name})

    def build(self, draft: Draft) -> Any:
        with _collecting():
            value, library = self._compiled(draft)
        saving.check_storable(library)
        _, *code = library.serialize_using_object_code()
        (draft.folder / _CODE).write_bytes(saving.dumps(("loop", *code), []))
        return value

    def load(self, entry: Entry) -> Any:
        state = saving.loads(Path(entry.file(_CODE)).read_bytes(), [])
        return self._called_with(
            _StandIn(lambda context: context.codegen().unserialize_library(state))
        )


@contextlib.contextmanager
def _collecting() -> Iterator[list[tuple[Any, Overload]]]:
    before, history.thread.callees = (
        history.thread.callees,
        (callees := list[tuple[Any, Overload]]()),
    )
    try:
        yield callees
    finally:
        history.thread.callees = before


def _reduced(made: Any) -> tuple[Any, ...]:
    """As Numba saves it, without the annotated source, and leaving `made` whole."""
    described = copy.copy(made.fndesc)
    described.typemap = described.calltypes = described.doc = None
    variables = (each.name for each in made.library._final_module.global_variables)
    environments = [
        lookup_environment(name) for name in variables if name.startswith("_ZN08NumbaEnv")
    ]
    code = made.library.serialize_using_object_code()
    return (
        code, described, made.environment, made.signature, False, (), "",
        list(dict.fromkeys(made.reload_init)), tuple(filter(None, environments)),
    )  # fmt: skip


def _has_debug_information(made: Any) -> bool:
    return "!DICompileUnit" in made.library.get_llvm_str()


def _flags(inherited: dict[str, Any]) -> Any:
    flags = compiler.Flags()
    flags.fastmath = set(inherited.get("fastmath", ()))
    flags.forceinline, flags.nrt = "forceinline" in inherited, "no nrt" not in inherited
    return flags
