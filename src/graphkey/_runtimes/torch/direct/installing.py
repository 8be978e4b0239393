"""Installs what Dynamo made of a frame in another process, once that candidate's facts hold."""

import dataclasses
import functools
import importlib
import io
import marshal
import pickle
import re
import types
import weakref
from collections.abc import Callable
from typing import Any

from torch._dynamo import convert_frame, resume_execution, utils
from torch._dynamo.bytecode_transformation import unique_id

from graphkey._identity.facts import keys_of, values_of
from graphkey._runtimes.torch.direct.guarding import built_guards
from graphkey._runtimes.torch.direct.reading import Frame, Reader
from graphkey.plugin import Mismatch, Reason
from graphkey.plugin.code import with_inner


class Installation:
    def __init__(self, data: bytes, frame: Frame, reader: Reader) -> None:
        self._frame, self._reader, self._suffix = frame, reader, unique_id("")
        unpickler, lookup = (
            _Unpickler(data, self._referenced),
            resume_execution.ContinueExecutionCache.lookup,
        )
        self._resumptions = [
            lookup(frame.code, frame.code.co_firstlineno + line, *given, **named)
            for line, given, named in unpickler.load()
        ]
        self._written = unpickler.load()
        self.sizes_seen = dict(self._written["sizes"])

    def install(
        self, compiled: Callable[[], Any], cache_entries: Any, on_failure: Any
    ) -> tuple[Any, Any]:
        """Its bytecode, and guards that Dynamo has built on live objects. Raises Mismatch."""
        frame, written, cleanups = self._frame, self._written, []
        code = frame.code.replace(**written["code"])
        frame.scope.update(
            {alias: importlib.import_module(m) for alias, m in written["imports"].items()}
        )
        try:
            for name, way in written["globals"].items():
                if way != ["graph"]:
                    cleanups.append(
                        utils.CleanupHook.create(frame.scope, name, self._made(name, *way))
                    )
            manager = self._guards(cache_entries, on_failure)
            for name in (name for name, way in written["globals"].items() if way == ["graph"]):
                cleanups.append(utils.CleanupHook.create(frame.scope, name, compiled()))
        except BaseException:
            for cleanup in cleanups:
                cleanup()
            raise
        for at, mark in written["marks"]:  # as the trace left them, for the frames that follow
            self._reader.values[at]._dynamo_static_input_type = mark
        utils.orig_code_map[code] = frame.code
        utils.CleanupManager.instance[code] = cleanups
        convert_frame.output_codes.add(code)
        return code, manager

    def _guards(self, cache_entries: Any, on_failure: Any) -> Any:
        try:
            return built_guards(self._written["guards"], self._frame, cache_entries, on_failure)
        except AssertionError as error:
            said = re.search(r"reason: \[?['\"]?(?:\d+/\d+: )?([^#\n]*)", str(error))
            raise Mismatch(
                Reason("guard", f"a guard fails: {said[1].strip() if said else error}")
            ) from None

    def _made(self, name: str, kind: str, detail: Any = None) -> Any:
        scope = self._frame.scope
        makers: dict[str, Callable[[], Any]] = {
            "builtins": lambda: self._frame.builtins,
            "module": lambda: importlib.import_module(detail),
            "fact": lambda: self._reader.values[detail],
            "weakly": lambda: weakref.ref(self._reader.values[detail]),
            "code": lambda: self._resumptions[detail],
            "function": lambda: types.FunctionType(self._resumptions[detail], scope, name),
            "maker": lambda: functools.partial(
                types.FunctionType, self._resumptions[detail], scope, name, None
            ),
        }
        return makers[kind]()

    def _referenced(self, kind: str, detail: Any) -> Any:
        finders: dict[str, Callable[[], Any]] = {
            "as is": lambda: detail,
            "own": lambda: self._own(detail),
            "live": lambda: self._live(*detail),
            "parts": lambda: "".join(map(self._part, detail)),
            "scope": lambda: self._frame.scope,
            "code": lambda: marshal.loads(detail),
            "inner code": lambda: self._inner_code(*detail),
            "resumption": lambda: self._resumptions[detail],
            "fact": lambda: self._reader.values[detail],
            "maker": lambda: self._reader.values[detail]._make,
        }
        return finders[kind]()

    def _own(self, text: bytes) -> str:
        """The names of the globals that Dynamo would have added are made unique, as its own are."""
        return re.sub(r"_graphkey(\d+)_", rf"_graphkey\1{self._suffix}", text.decode())

    def _live(self, kind: str, at: int, position: int) -> Any:
        holder = self._reader.values[at]
        listings: dict[str, Callable[[Any], list[Any]]] = {
            "value": lambda value: [value],
            "name": self._reader.names_of,
            "key": keys_of,
            "item": values_of,
            "sorted": lambda held: sorted(each for each in held if type(each) is str),
        }
        return listings[kind](holder)[position]

    def _part(self, part: Any) -> str:
        if isinstance(part, bytes):
            return self._own(part)
        quoted, place = part
        return repr(self._live(*place)) if quoted else str(self._live(*place))

    def _inner_code(self, at: int | None, position: int) -> types.CodeType:
        outer = self._frame.code if at is None else self._reader.values[at]
        return list(with_inner(getattr(outer, "__code__", outer)))[position]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, referenced: Callable[[str, Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._referenced = referenced

    def persistent_load(self, reference: bytes) -> Any:
        return self._referenced(*marshal.loads(reference))


def rebuilt_source(kind: Any, values: list[Any]) -> Any:
    """Its constructor may rewrite the fields, as it has done once already."""
    names = (each.name for each in dataclasses.fields(kind))
    vars(source := object.__new__(kind)).update(zip(names, values, strict=True))
    return source
