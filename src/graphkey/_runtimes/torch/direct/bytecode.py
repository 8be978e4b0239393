"""Writes down what Dynamo made of a frame: its bytecode, its guards and the globals that it added.

No object or text of the program's is written. Each is a reference to where a fact has found it.
"""

import ast
import dataclasses
import enum
import io
import marshal
import os
import pickle
import re
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from torch._guards import Source

from graphkey._identity.code import cell_values
from graphkey._identity.facts import CONTAINERS, keys_of, values_of
from graphkey._runtimes.torch import content
from graphkey._runtimes.torch.direct.describing import BUILTINS
from graphkey._runtimes.torch.direct.gathering import Gathering
from graphkey._runtimes.torch.direct.guarding import written_guards
from graphkey._runtimes.torch.direct.installing import rebuilt_source
from graphkey._runtimes.torch.direct.reading import STATIC, Frame
from graphkey._runtimes.torch.direct.watching import Trace
from graphkey.plugin import Cause, UncacheableError, hex_digest
from graphkey.plugin.code import with_inner

_COMPILED = "__compiled_fn"
_OF_THE_CODE = """co_code co_consts co_names co_varnames co_nlocals co_stacksize co_flags
    co_linetable co_exceptiontable co_cellvars co_freevars""".split()
_TOKEN = re.compile(r"""(b?'(?:[^'\\]|\\.)*'|b?"(?:[^"\\]|\\.)*"|\w+)""")


class _Reference(NamedTuple):
    kind: str
    detail: Any


class _Expression(str):
    """Text that Dynamo has made of its sources, such as a guard on sizes."""


class Writing:
    """Make it while Dynamo's output graph is whole. It raises UncacheableError."""

    def __init__(self, frame: Frame, trace: Trace, output: Any) -> None:
        self._frame, self._trace = frame, trace
        self.gathering = Gathering(frame, trace, output)
        self._facts, self._reader = self.gathering.facts, self.gathering.facts.reader
        # Dynamo numbers its globals as it goes, so in the entry each has a name by its position.
        added = frame.scope.keys() - trace.globals_before - output.import_sources.keys()
        # A trace that began again, as at a graph break, may have left some from its first try.
        loaded = {
            step.argval for step in output.output_instructions if step.opname == "LOAD_GLOBAL"
        }
        added = added & (loaded | self._facts.installed_and_read) | output.installed_globals
        if twice := sorted(n for n in added if n[:2] != "__" and n in self._facts.names):
            raise UncacheableError(
                f"Dynamo has added a global that is also called `{twice[0]}`", Cause.STEP
            )
        self._own = {name: frame.scope[name] for name in sorted(added, key=_unnumbered)}
        self._names = {
            name: f"{_unnumbered(name)}_graphkey{at}_" for at, name in enumerate(self._own)
        }
        self._imports, self._guards = dict(output.import_sources), written_guards(output)
        self._facts.texts.add([*self._names.values(), *self._imports])
        self._live = self._live_texts()

    def compiled_functions(self) -> list[Any]:
        return [value for name, value in self._own.items() if name.startswith(_COMPILED)]

    def facts_of(self, tensors: list[Any]) -> list[int]:
        if lost := [x for x in tensors if not self._facts.is_open(x)]:
            raise _not_found(lost[0])
        return [self._reader.first[id(x)] for x in tensors]

    def pickled(self, code: types.CodeType, sizes_seen: dict[str, Any]) -> bytes:
        """`code` is the rewritten bytecode."""
        first = self._frame.code.co_firstlineno
        resumptions = [
            (arguments[0] - first, arguments[1:], named)
            for _, arguments, named in self._trace.resumptions.values()
        ]
        rewritten = {field: getattr(code, field) for field in _OF_THE_CODE}
        rewritten["co_consts"] = tuple(map(self._constant, code.co_consts))
        for field in ("co_code", "co_linetable", "co_exceptiontable"):
            rewritten[field] = _Reference("as is", rewritten[field])
        marked = (
            (self._reader.first.get(id(x)), vars(x).get(STATIC)) for x, _ in self._trace.marked
        )
        written = {
            "code": rewritten,
            "globals": {self._names[name]: self._way_to(name, v) for name, v in self._own.items()},
            "imports": self._imports,
            "guards": self._guards | {"shapes": [*map(_Expression, self._guards["shapes"])]},
            "sizes": [(_Expression(name), seen) for name, seen in sizes_seen.items()],
            "marks": [(at, mark) for at, mark in marked if at is not None and mark],
        }
        self._facts.texts.add([*written, *self._guards, *_OF_THE_CODE, "guarded", "unguarded"])
        for _, kind, named in self._guards["guards"]:  # its hint is advice in Dynamo's own words
            self._facts.texts.add([kind, *named, named.get("recompile_hint") or ""])
        file = io.BytesIO()
        try:
            pickler = _Pickler(file, self._text, self._reference)
            pickler.dump(resumptions)
            pickler.dump(written)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UncacheableError(f"its bytecode cannot be saved: {error}", Cause.STEP) from None
        return file.getvalue()

    def outline(self, code: types.CodeType) -> str:
        """A digest of the bytecode and the guards on sizes, which is the same in any process."""
        constants = [
            ascii(c) if type(c) in content.LITERALS else type(c).__name__ for c in code.co_consts
        ]
        named = [*map(self._renamed, (*code.co_names, *self._guards["shapes"]))]
        return hex_digest(ascii((code.co_code, constants, named)).encode())

    def _live_texts(self) -> dict[Any, tuple[str, int, int]]:
        """Where the facts have each text: as a value, a key, an item or an attribute's name."""
        live: dict[Any, tuple[str, int, int]] = {}
        for at, (parent, step, _, expected) in enumerate(self._facts.facts):
            value, holder = self._reader.values[at], self._reader.values[parent]
            if type(value) in (str, bytes) and not expected.startswith("any "):
                live.setdefault(value, ("value", at, 0))
            listings: dict[str, list[Any]] = {}
            if step == "names":
                listings = {"name": self._reader.names_of(holder)}
            elif step == "content" and isinstance(holder, set | frozenset):
                listings = {"sorted": sorted(x for x in holder if type(x) is str)}
            elif step == "content" and isinstance(holder, CONTAINERS):
                items = [
                    None if n in self._facts.facts[at].argument else x
                    for n, x in enumerate(values_of(holder))
                ]
                listings = {
                    "item": items,
                    "key": keys_of(holder) if hasattr(holder, "keys") else [],
                }
            for kind, listed in listings.items():
                for position, each in enumerate(listed):
                    if type(each) in (str, bytes):
                        live.setdefault(each, (kind, parent, position))
        return live

    def _text(self, text: str | bytes) -> Any:
        """None if it may be written as it is."""
        texts, plain = self._facts.texts, text if isinstance(text, str) else text.decode("latin-1")
        if type(text) is _Expression or (isinstance(text, str) and text.startswith("{0}")):
            return "parts", [self._token(part) for part in _TOKEN.split(self._renamed(plain))]
        if re.search(r"_graphkey\d+_", renamed := self._renamed(plain)):
            return "own", renamed.encode()
        if not texts.is_written(plain) and text in self._live:
            return "live", self._live[text]
        texts.checked(plain)
        return None

    def _token(self, token: str) -> Any:
        quoted = token.endswith(("'", '"')) and len(token) > 1
        text = ast.literal_eval(token) if quoted else token
        if text in self._live and not self._facts.texts.is_written(text) and not token.isdigit():
            return quoted, self._live[text]
        if quoted:
            self._facts.texts.checked(text if isinstance(text, str) else text.decode("latin-1"))
        return token.encode()

    def _constant(self, value: Any) -> Any:
        """A copy would do for a value that cannot change, but Dynamo puts live objects here too."""
        if type(value) is tuple:
            return tuple(map(self._constant, value))
        if value is self._frame.scope:
            return _Reference("scope", None)
        if type(value) is int and value in self.gathering.review.addresses:
            raise UncacheableError("its result holds an object's `id`", Cause.STEP)
        if type(value) in content.LITERALS or type(value) in (frozenset, slice):
            return value
        if reference := self._reference(value):
            return _Reference(*reference)
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | enum.Enum):
            return value  # torch's own, which is pickled by its name
        raise _not_found(value)

    def _renamed(self, text: str) -> str:
        if text in self._names or "'" not in text:
            return self._names.get(text, text)
        for old, new in self._names.items():
            # A trace that began again, as at a graph break, had one of these for each try.
            pattern = rf"{BUILTINS}_\d+" if old.startswith(BUILTINS) else re.escape(old)
            text = re.sub(f"'{pattern}'", f"'{new}'", text)
        return text

    def _way_to(self, name: str, value: Any) -> Any:
        return _Reference("as is", self._way(name, value))

    def _way(self, name: str, value: Any) -> list[Any]:
        if name.startswith((_COMPILED, BUILTINS)):
            return ["graph" if name.startswith(_COMPILED) else "builtins"]
        held = [
            value,
            getattr(value, "__code__", None),
            *(cell_values(value) if hasattr(value, "__code__") else ()),
            *(getattr(value, "__defaults__", None) or ()),
        ]
        for at, code in enumerate(held):
            if id(code) in self._trace.resumptions:
                if self._trace.resumptions[id(code)][0] is not self._frame.code:
                    break
                return [
                    ("code", "function", "maker")[min(at, 2)],
                    [*self._trace.resumptions].index(id(code)),
                ]
        target = value() if isinstance(value, weakref.ref) else value
        if id(target) in self._reader.first:
            return ["fact" if target is value else "weakly", self._reader.first[id(target)]]
        for at, fact in enumerate(self._facts.facts):
            if fact.step == "call" and self._reader.values[at] is value:
                return ["fact", at]
        if isinstance(value, types.ModuleType):
            return ["module", value.__name__]
        raise _not_found(target)

    def _reference(self, value: Any) -> Any:
        """How another process finds an object of this one. None if it is to be copied."""
        if id(value) in self._trace.resumptions:
            return "resumption", [*self._trace.resumptions].index(id(value))
        if isinstance(value, types.CodeType):
            return self._code(value)
        if (at := self._reader.first.get(id(value))) is not None:
            return "fact", at
        if type(value) is types.MethodType and value.__name__ == "_make":  # of a named tuple
            is_pythons = content.is_trusted_file(value.__code__.co_filename)
            if is_pythons and (at := self._reader.first.get(id(value.__self__))) is not None:
                return "maker", at
        named = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
        if content.is_foreign(value if named else type(value), inside=False):
            raise _not_found(value)
        return None

    def _code(self, code: types.CodeType) -> Any:
        """The live one has this process's file and lines."""
        for position, each in enumerate(with_inner(self._frame.code)):
            if each == code:
                return "inner code", (None, position)
        if code in self._facts.code:
            return "inner code", self._facts.code[code][0]
        if not content.is_trusted_file(code.co_filename):
            raise _not_found(code)
        return "code", marshal.dumps(_without_folders(code))


class _Pickler(pickle.Pickler):
    def __init__(
        self, file: io.BytesIO, text: Callable[[Any], Any], reference: Callable[[Any], Any]
    ) -> None:
        super().__init__(file)
        self._text, self._reference = text, reference
        self._names: set[str] = set()  # of the classes and fields of what is copied

    def persistent_id(self, value: Any) -> Any:
        if type(value) is _Reference:
            found: Any = tuple(value)
        elif type(value) in (str, bytes, _Expression):
            found = None if value in self._names else self._text(value)
        elif (
            type(value) in content.LITERALS
            or type(value) in (tuple, list, dict)
            or value is rebuilt_source
            or isinstance(value, Source)
        ):
            return None
        else:
            found = self._reference(value)
        return marshal.dumps(found) if found else None  # the pickler would ask about each part

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            self._names |= {value.__module__, value.__qualname__, value.__name__}
        elif not isinstance(value, Source):
            self._names.update(getattr(value, "__dict__", ()))
        if isinstance(value, Source):  # without the name and the hash that it has cached
            fields = [getattr(value, each.name) for each in dataclasses.fields(value)]
            return rebuilt_source, (type(value), fields)
        return NotImplemented


def _not_found(value: Any) -> UncacheableError:
    return UncacheableError(
        f"its bytecode holds a {type(value).__name__} that cannot be found again", Cause.STEP
    )


def _unnumbered(name: str) -> str:
    return re.sub(r"_\d.*", "", name)


def _without_folders(code: types.CodeType) -> types.CodeType:
    inner = (_without_folders(c) if isinstance(c, types.CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=os.path.basename(code.co_filename), co_consts=tuple(inner))
