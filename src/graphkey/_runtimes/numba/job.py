"""One compile of Numba's as a job. Numba itself installs the code."""

from collections.abc import Sequence
from typing import Any

from numba.core.registry import cpu_target

from graphkey._runtimes.numba import bypassing, compiled, history, key, saving, warned
from graphkey._runtimes.numba.history import Call, Overload, Work
from graphkey._runtimes.numba.inspecting import inspectable
from graphkey._runtimes.numba.library import RUNTIME
from graphkey._runtimes.numba.reading import Reading
from graphkey._runtimes.numba.request import Request, StandIn
from graphkey._runtimes.numba.stored import Stored
from graphkey.plugin import (
    Cause,
    Draft,
    Entry,
    Job,
    Key,
    Manifest,
    Outcome,
    OwnError,
    Reason,
    Subject,
    UncacheableError,
    carry,
)
from graphkey.plugin.code import Warned, noted_warnings

_CODE = "code.pickle"


class _NumbaJob(Job[Any]):
    numerous = reads_first = True
    revision = 3  # earlier keys lacked some changes to Numba, and the source that ran
    runtime = RUNTIME
    write_down = carry

    def __init__(self, request: Request) -> None:
        self._request = request
        self.subject = Subject(request.function.__qualname__, "numba")

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        return key.explained(old.key, new.components)

    def summed_up(self, own: Outcome[Any], inner: Sequence[Outcome[Any]]) -> Outcome[Any] | None:
        """A function is a bypass if a callee is, and only that one's reason says what to change."""
        bypasses = [each.reason for each in (*inner, own) if each.name == "bypass"]
        if own.name != "bypass" or bypasses[0] is own.reason:
            return super().summed_up(own, inner)
        text = f"{own.reason.text}: {bypasses[0].text}"
        return own._replace(reason=Reason(bypasses[0].label, text))

    def _compile(self, draft: Draft, work: Work) -> Any:
        """Gives the result of the compile. The call's value goes into the draft."""
        history.settings_used.add(key.settings_digest())
        try:
            with history.working(work):
                value, made = self._request.compiled()
        except Exception as error:
            raise OwnError(error) from None
        draft.value = True if value is None else value  # a callback's compile gives nothing
        return made


class CodeJob(_NumbaJob):
    """Of `jit`, of `cfunc`, or of the function that a ufunc applies to each element."""

    def key(self) -> Key:
        request = self._request
        self._reading = Reading()
        self._code = key.code_of(self._reading, request)
        if any(each.is_compiling for each in self._reading.own_dispatchers):
            raise UncacheableError(
                "it calls a function that is being compiled without the cache", Cause.STATE
            )
        self._call = Call.of(request.owner, request.sig)
        self._settings = key.settings_digest()
        components = self._code | key.context_of(self._reading, request)
        self._key = Key(components, {"name": f"{request.function.__module__}.{self.subject.name}"})
        return self._key

    def build(self, draft: Draft) -> Any:
        kept, work = bypassing.kept_for(self._request), Work()
        if kept and not self.cache.settings.refresh and (refusal := kept.refusal()):
            raise UncacheableError(
                refusal, Cause.STATE
            )  # so the bypass loads what a compile would make again
        with noted_warnings() as warnings:
            made = self._compile(draft, work)
        self._note(made, work.callees, warnings)
        try:
            self._check_key_still_holds()
            stored = Stored.of(self._call, made, work, warnings, self._reading)
            data = saving.dumps(stored, self._reading.objects)
        except Exception as error:
            history.uncached.add(self._request.function)
            if kept and len(history.settings_used) == 1:
                _keep(kept, made, error)
            raise
        history.symbols[made.fndesc.mangled_name] = self._key
        (draft.folder / _CODE).write_bytes(data)
        return draft.value

    def load(self, entry: Entry) -> Any:
        stored: Stored = saving.loads(entry.read(_CODE), self._reading.objects)
        warnings = warned.with_paths(stored.warnings, self._reading.objects)
        stored.prepare()
        try:
            # A real compile leaves its callees compiled too, with their globals as they are now.
            with history.working(None):
                for callee in stored.callees:
                    callee.repeat()
            warned.repeat(warnings)
        except Exception as error:
            raise OwnError(error) from None

        def rebuilt() -> Any:
            made = inspectable(stored.rebuilt(self._settings), self._request.owner)
            self._note(made, [each.call for each in stored.callees], warnings)
            history.symbols[made.fndesc.mangled_name] = self._key
            return made

        return self._request.answered_by(rebuilt)

    def _check_key_still_holds(self) -> None:
        if len(history.settings_used | {key.settings_digest()}) > 1:
            # Numba keeps what it has compiled of its own functions, and links that in.
            raise UncacheableError("Numba's settings changed after an earlier compile", Cause.STATE)
        if key.code_of(Reading(), self._request) != self._code:
            raise UncacheableError("its compile changed something that it reads", Cause.STATE)

    def _note(self, made: Any, callees: list[Call], warnings: list[Warned]) -> None:
        texts = frozenset(each.text for each in warnings)
        history.note_compiled(Overload(self._call, self._settings, tuple(callees), texts), made)
        history.note_call(self._call)


def _keep(kept: bypassing.Kept, made: Any, refusal: Exception) -> None:
    try:
        kept.save(made, str(refusal))
    except Exception as error:  # Numba warns of what it cannot keep, and that may be an error
        raise OwnError(error) from None


class LoopJob(_NumbaJob):
    """Of the loop that `guvectorize` puts around a function which is compiled already."""

    def key(self) -> Key:
        wrapper, [name] = self._request.owner, self._request.how
        self.subject = Subject(f"the loop of {self.subject.name}", "numba")
        components = {
            "code": f"{history.symbols[wrapper.fndesc.mangled_name]} {name}",
            "inputs": f"{wrapper.sin} {wrapper.sout}",
        }
        return Key(components, {"name": self.subject.name})

    def build(self, draft: Draft) -> Any:
        library = self._compile(draft, Work())
        compiled.check_holds_no_address(library)
        if compiled.called_by_pointer(library):
            raise UncacheableError(
                "its function calls functions that call each other", Cause.RUNTIME
            )
        _, *code = library.serialize_using_object_code()
        (draft.folder / _CODE).write_bytes(saving.dumps(("loop", *code), []))
        return draft.value

    def load(self, entry: Entry) -> Any:
        state = saving.loads(entry.read(_CODE), [])
        codegen = cpu_target.target_context.codegen()
        return self._request.called_with(StandIn(lambda: codegen.unserialize_library(state)))
