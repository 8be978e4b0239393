"""Looks on while Dynamo traces a frame, and notes each step that it takes.

Python tells a trace function of every call. That shows Dynamo's operations without wrapping any,
and also the program's code that Dynamo runs for real, which it does not interpret or guard.
"""

import abc
import contextlib
import gc
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch._dynamo import variables

from graphkey import plugin
from graphkey._runtimes.torch.content import is_trusted_file, is_trusted_module
from graphkey._runtimes.torch.direct import coverage
from graphkey._runtimes.torch.direct.coverage import OPERATIONS
from graphkey._runtimes.torch.library import TORCH_FOLDER
from graphkey.plugin import Cause, UncacheableError

Handler = Callable[["Trace", types.FrameType], Any]
_DYNAMO = os.path.join(TORCH_FOLDER, "_dynamo", "")
_INTERPRETER = os.path.join(_DYNAMO, "variables", "")
_GRAPHKEY = os.path.dirname(os.path.dirname(plugin.__file__)) + os.sep
# Torch calls these for its own work.
_ITS_LIBRARIES = ("numpy", "mpmath", "triton", "optree", "networkx", "tqdm", "namedtuple_")
# No trace depends on what happens inside these: by their files and names.
_ASIDE = {("__init__.py", "Logger.handle"), ("warnings.py", "_showwarnmsg")}


class Step(NamedTuple):
    variable: Any
    method: str
    given: tuple[Any, ...]  # the arguments after Dynamo's translator
    within: "Step | None"  # the call or method that Dynamo was working on


class Wrapped(NamedTuple):
    """A real value as Dynamo came to it."""

    source: Any
    value: Any
    size: int | None  # of a container, at that moment
    variable: Any


class Trace:
    def __init__(self, scope: dict[str, Any]) -> None:
        self.globals_before = set(scope)
        self.variables: list[Any] = []
        self.steps: list[Step] = []
        self.results: dict[int, Any] = {}  # of each call that Dynamo supports, by its step's id
        self.unsourced: list[Any] = []  # the objects that it wrapped without knowing a way to them
        self.ran: dict[int, tuple[types.CodeType, dict[str, Any], dict[int, Any]]] = {}
        self.subclass_checks: dict[tuple[type, type], None] = {}
        self.wrapped: list[Wrapped] = []
        # The real objects that Dynamo has given to code of Python's or torch's, with that code.
        self.handed: dict[int, tuple[Any, types.CodeType]] = {}
        self.ran_on_fakes: dict[int, types.CodeType] = {}  # of the program's
        # A moment of the trace is the number of variables that it had made by then.
        self.imported: dict[str, int] = {}
        # The tensors whose addresses Dynamo has declared static, each with the mark that it had.
        self.marked: list[tuple[Any, str | None]] = []
        # The function, its arguments and keywords, its result, and the moment.
        self.assumed: list[tuple[Any, Any, Any, Any, int]] = []
        self.resumptions: dict[int, tuple[types.CodeType, Any, Any]] = {}  # by the new code's id
        self.interrupted = self.began_without_inductor = False
        self._call: Step | None = None
        self._aside = 0
        self._tracer: Any = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if sys.gettrace() is not None:
            raise UncacheableError(
                "a debugger or a coverage tool is watching this thread", Cause.STATE
            )
        handlers = _handlers

        def on_call(frame: types.FrameType, event: str, _: Any) -> Any:
            handler = handlers.get(id(frame.f_code), _classify)
            return handler(self, frame) if handler and not self._aside else None

        def on_collection(phase: str, _: Any) -> None:
            if sys.gettrace() is on_call:  # the callbacks of what it frees are no part of a trace
                self._aside += 1 if phase == "start" else -1

        self._tracer = on_call
        gc.callbacks.append(on_collection)
        sys.settrace(on_call)
        try:
            yield
        finally:
            gc.callbacks.remove(on_collection)
            self._stop()
            self._tracer = None

    @property
    def is_whole(self) -> bool:
        return not (self.interrupted or self._aside)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if self._tracer is None:
            yield
            return
        self._stop()
        tracer, self._tracer = self._tracer, None
        try:
            yield
        finally:
            self._tracer = tracer
            sys.settrace(tracer)

    @contextlib.contextmanager
    def on_fakes(self) -> Iterator[None]:
        """What torch does with fake tensors follows from the graph. The program's code need not."""
        if self._tracer is None:
            yield
            return
        handlers, ran = _handlers, self.ran_on_fakes

        def on_call(frame: types.FrameType, event: str, _: Any) -> Any:
            if self._aside:
                return None
            if (handler := handlers.get(id(frame.f_code), _classify)) is _classify:
                handler = _classified_as(frame)
            if handler is _programs_code:
                ran[id(frame.f_code)] = frame.f_code
            return _set_aside(self, frame) if handler in (_import, _set_aside) else None

        with self.paused():
            sys.settrace(on_call)
            try:
                yield
            finally:
                self.interrupted |= sys.gettrace() is not on_call
                sys.settrace(None)

    def note_assumed(self, function: Any, arguments: Any, named: Any, result: Any) -> None:
        self.assumed.append((function, arguments, named, result, len(self.variables)))

    def _stop(self) -> None:
        """Python takes off a trace function that has raised, as at the limit of recursion."""
        self.interrupted |= sys.gettrace() is not self._tracer
        if sys.gettrace() is self._tracer:
            sys.settrace(None)


_handlers: dict[int, Handler | None] = {}
_classified: list[types.CodeType] = []  # so that no other code gets one of those ids
_PROTOCOL = frozenset(n for n, v in vars(variables.VariableTracker).items() if callable(v))


def _classify(trace: Trace, frame: types.FrameType) -> Any:
    handler = _classified_as(frame)
    return handler and handler(trace, frame)


def _classified_as(frame: types.FrameType) -> Handler | None:
    _classified.append(code := frame.f_code)
    handler = _handlers[id(code)] = _handler_for(code, str(frame.f_globals.get("__name__", "")))
    return handler


def _handler_for(code: types.CodeType, module: str) -> Handler | None:
    file, name = code.co_filename, code.co_name
    if file.startswith(_DYNAMO):
        if code.co_qualname in _OF_DYNAMO:
            return _OF_DYNAMO[code.co_qualname]
        is_an_operation = name in OPERATIONS or (name in _PROTOCOL and name[:2] != "__")
        if is_an_operation and code.co_varnames[:1] == ("self",):
            if OPERATIONS.get(name) == "bookkeeping":
                return None
            return _call if name in ("call_function", "call_method") else _operation
        return None
    if name == "_find_and_load" and "importlib" in file:
        return _import
    if module == "abc" and name in ("__instancecheck__", "__subclasscheck__"):
        return _subclass_check
    if name == "__del__" or (os.path.basename(file), code.co_qualname) in _ASIDE:
        return _set_aside
    # Dynamo and FX compile code of their own, with no module.
    is_generated = not module and file.startswith("<")
    if is_generated or file.startswith(_GRAPHKEY):
        return None
    if is_trusted_file(file) or is_trusted_module(module) or module.startswith(_ITS_LIBRARIES):
        return None if coverage.reads_no_state(module, code.co_qualname) else _library_code
    return _programs_code


def _step(trace: Trace, frame: types.FrameType) -> Step | None:
    code, given = frame.f_code, frame.f_locals
    if not issubclass(type(variable := given["self"]), variables.VariableTracker):
        return None
    names = code.co_varnames[1 : code.co_argcount]
    arguments = tuple(given.get(name) for name in names if name != "tx")
    trace.steps.append(step := Step(variable, code.co_name, arguments, trace._call))
    return step


def _operation(trace: Trace, frame: types.FrameType) -> None:
    _step(trace, frame)


def _call(trace: Trace, frame: types.FrameType) -> Any:
    if (step := _step(trace, frame)) is None:
        return None
    # Dynamo takes items out of these as it goes.
    copied = tuple(each.copy() if type(each) in (list, dict) else each for each in step.given)
    trace.steps[-1] = trace._call = step = step._replace(given=copied)
    raised: list[Any] = [None]

    def on_event(frame: types.FrameType, event: str, value: Any) -> Any:
        if event == "exception":
            raised[0] = value[0]
        elif event == "return":
            trace._call = step.within
            # A call that Dynamo gives up on is left to Python, each time that the frame runs.
            if value is not None or raised[0] is not torch._dynamo.exc.Unsupported:
                trace.results[id(step)] = value
        return on_event

    frame.f_trace_lines = False
    return on_event


def _set_aside(trace: Trace, frame: types.FrameType) -> Any:
    def on_event(frame: types.FrameType, event: str, value: Any) -> Any:
        trace._aside -= event == "return"
        return on_event

    trace._aside += 1
    frame.f_trace_lines = False
    return on_event


def _import(trace: Trace, frame: types.FrameType) -> Any:
    caller = frame.f_back
    while caller and "importlib" in caller.f_code.co_filename:
        caller = caller.f_back
    if caller and caller.f_code.co_name == "IMPORT_NAME":
        trace.imported.setdefault(frame.f_locals["name"], len(trace.variables))
    return _set_aside(trace, frame)


def _subclass_check(trace: Trace, frame: types.FrameType) -> Any:
    """Any class can be registered with an abstract one, which shows on neither."""
    abstract, asked = (frame.f_locals[name] for name in frame.f_code.co_varnames[:2])
    kind = type(asked) if frame.f_code.co_name == "__instancecheck__" else asked
    if isinstance(abstract, abc.ABCMeta) and isinstance(kind, type):
        trace.subclass_checks[kind, abstract] = None
    return _set_aside(trace, frame)


def _programs_code(trace: Trace, frame: types.FrameType) -> Any:
    code, given = frame.f_code, frame.f_locals
    first = given.get(code.co_varnames[0]) if code.co_argcount else None
    if first is not None and (first is sys.stdout or first is sys.stderr):
        caller = frame.f_back
        if caller and not caller.f_code.co_filename.startswith(_INTERPRETER):
            return _set_aside(trace, frame)  # torch asks whether it may print a graph in colours
    # What a module makes when it is asked for an attribute is asked for again.
    if code.co_name == "__getattr__" and (
        code.co_qualname == code.co_name or issubclass(type(first), types.ModuleType)
    ):
        return _set_aside(trace, frame)
    _, _, values = trace.ran.setdefault(id(code), (code, frame.f_globals, {}))
    values.update({id(value): value for value in given.values()})
    return None


def _library_code(trace: Trace, frame: types.FrameType) -> None:
    """Such code runs for real, and no step shows what it reads of its arguments."""
    caller = frame.f_back.f_code if frame.f_back else frame.f_code
    if caller.co_filename.startswith(_DYNAMO) or _handlers.get(id(caller)) is _programs_code:
        for value in frame.f_locals.values():
            for each in value if type(value) is tuple else (value,):
                trace.handed.setdefault(id(each), (each, frame.f_code))


def _wrapping(trace: Trace, frame: types.FrameType) -> Any:
    source, value = frame.f_locals["self"].source, frame.f_locals["value"]
    size = len(value) if type(value) in (dict, list, set) else None

    def on_event(frame: types.FrameType, event: str, variable: Any) -> Any:
        if event == "return":
            trace.wrapped.append(Wrapped(source, value, size, variable))
        return on_event

    frame.f_trace_lines = False
    return on_event


def _made(trace: Trace, frame: types.FrameType) -> None:
    trace.variables.append(frame.f_locals["self"])


def _wrapped(trace: Trace, frame: types.FrameType) -> None:
    trace.unsourced.append(frame.f_locals["value"])


def _marked(trace: Trace, frame: types.FrameType) -> None:
    tensor = frame.f_locals[frame.f_code.co_varnames[0]]
    if isinstance(tensor, torch.Tensor):
        trace.marked.append((tensor, vars(tensor).get("_dynamo_static_input_type")))


_OF_DYNAMO: dict[str, Handler] = {
    "VariableTracker.__init__": _made,
    "VariableBuilder._wrap": _wrapping,
    "SourcelessBuilder.create": _wrapped,
    "mark_static_address": _marked,
}
