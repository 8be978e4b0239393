"""Facts about Python objects: data by which another process finds them again, and compares them.

A fact is one step from the value of an earlier fact, and a description of where that leads. So an
object is known by the way to it, by what it is, and by which other ways lead to it too.
docs/formats.md has the grammar.
"""

import collections
import enum
import gc
import importlib
import re
import sys
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from blake3 import blake3

from graphkey._base.patches import unpatched
from graphkey._identity.code import code_digest, is_pythons_file
from graphkey._identity.reach import LITERALS, NATIVE_FUNCTIONS

ROOT, ANY = -1, "any "
MAPPINGS = (dict, types.MappingProxyType)
SEQUENCES = (list, tuple, collections.deque)
SETS = (set, frozenset)
CONTAINERS = MAPPINGS + SEQUENCES + SETS
# Python makes these anew, or shares them, as it pleases.
_WITHOUT_IDENTITY = frozenset({
    tuple, frozenset, slice, types.CodeType, types.MethodType, types.BuiltinMethodType,
    types.MethodWrapperType, types.MappingProxyType,
})  # fmt: skip
# Python adds these to a class as it goes, or they say where it is written.
_INCIDENTAL = frozenset(
    """__annotations__ __annotations_cache__ __firstlineno__ __slotnames__
    __static_attributes__""".split()
)


class Fact(NamedTuple):
    parent: int
    step: str
    argument: Any  # what JSON can hold
    expected: str


class Failed(NamedTuple):
    """The value of a step that raised. A look-up that fails is a fact like any other."""

    error: str


class Text(str):
    """A description that stays readable. Any other text may be a secret, and is hashed."""


def digest(text: str) -> Text:
    return Text(blake3(text.encode("utf-8", "surrogatepass")).hexdigest(16))


class Reader:
    """Takes steps and describes their values. A runtime derives from it to add its own of both."""

    literals: frozenset[object] = LITERALS
    incidental: frozenset[str] = _INCIDENTAL

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.values: list[Any] = []
        self.first: dict[int, int] = {}  # the first fact of each object, by its id
        self._listed: dict[int, list[Any]] = {}
        self._keyed: dict[int, dict[str, list[Any]]] = {}
        self.steps: dict[str, Callable[[Any, Any], Any]] = {
            "root": lambda _, name: roots[name],
            "module": lambda _, name: importlib.import_module(name),
            "attribute": getattr,
            "stored attribute": object.__getattribute__,
            "type": lambda value, _: type(value),
            "namespace": lambda value, _: namespace_of(value),
            "names": self._names,
            "member": lambda value, at: self._items(namespace_of(value), named=True)[at],
            "content": self._content,
            "order": lambda value, _: digest(" ".join(map(self._whole, value))),
            "item": lambda value, at: self._items(value)[at],
            "key": lambda value, at: keys_of(value)[at],
            "get": lambda value, name: dict.__getitem__(value, name),
            "find": self._find,
            "has": lambda value, names: Text(" ".join(n for n in names if n in value)),
            "target": lambda value, _: _target(value),
            "call": lambda value, given: value(*given[0], **given[1]),
            "subclass": lambda value, at: issubclass(value, self.values[at]),
            "hash seed": lambda *_: digest(str(hash("graphkey"))),
        }

    def holds(self, fact: Fact) -> str | None:
        """None if it does, and else what was found."""
        found = self.read(fact[0], fact[1], fact[2], by_type=fact[3].startswith(ANY))
        return None if found == fact[3] else found

    def read(self, parent: int, step: str, argument: Any, *, by_type: bool = False) -> str:
        values = self.values
        try:
            value = self.steps[step](values[parent] if parent != ROOT else None, argument)
        except Exception as error:
            value = Failed(type(error).__name__)
        return self.note(value, by_type=by_type)

    def note(self, value: Any, *, by_type: bool = False) -> str:
        """Makes it the next fact's value, and describes it."""
        at, kind = len(self.values), type(value)
        self.values.append(value)
        if kind is Text:
            return str(value)
        if kind in self.literals:
            return ANY + kind.__name__ if by_type else self.describe(value)
        if kind in _WITHOUT_IDENTITY or kind is Failed:
            return self.describe(value)
        first = self.first.setdefault(id(value), at)
        return self.describe(value) if first == at else f"as {first}"

    def describe(self, value: Any) -> str:
        """What it is, and not what it holds."""
        kind = type(value)
        if value is None or kind is bool:
            return str(value)
        if kind in self.literals:
            return f"{kind.__name__} {digest(ascii(value))}"
        if kind is Failed:
            return f"raises {value.error}"
        if kind is types.FunctionType:
            function = unpatched(value)
            if type(function) is not types.FunctionType:
                return self.describe(function)
            home = function.__globals__.get("__name__")
            at_home = getattr(sys.modules.get(home or ""), "__dict__", None) is function.__globals__
            return f"function {home} {at_home} {self.describe(function.__code__)}"
        if kind is types.CodeType:
            own = self.is_own_file(value.co_filename)
            return f"{value.co_qualname}:{value.co_firstlineno}" if own else code_digest(value)
        if issubclass(kind, types.ModuleType):
            return f"module {value.__name__}"
        if issubclass(kind, type):
            return f"class {value.__module__}.{value.__qualname__}"
        if issubclass(kind, enum.Enum):
            return f"{kind.__module__}.{kind.__qualname__}.{value._name_}"
        if issubclass(kind, NATIVE_FUNCTIONS):
            return f"native {getattr(value, '__module__', '')} {value.__qualname__}"
        if kind is re.Pattern:
            return f"pattern {digest(ascii((value.pattern, value.flags)))}"
        for base in (int, float, str, bytes):
            if issubclass(kind, base):
                return f"a {kind.__qualname__} {digest(vars(base)['__repr__'](value))}"
        return f"a {kind.__module__}.{kind.__qualname__}"

    def is_own_file(self, file: str) -> bool:
        """Whether the key says what is in it."""
        return is_pythons_file(file)

    def names_of(self, value: Any) -> list[Any]:
        return [name for name in namespace_of(value) if name not in self.incidental]

    def _names(self, value: Any, _: None) -> Text:
        return digest(ascii(self.names_of(value)))

    def _items(self, holder: Any, *, named: bool = False) -> list[Any]:
        if (items := self._listed.get(key := -id(holder) if named else id(holder))) is None:
            items = values_of(holder)
            if named and not self.incidental.isdisjoint(holder):
                items = [value for name, value in holder.items() if name not in self.incidental]
            if type(holder) is not types.MappingProxyType:  # which is made anew each time
                self._listed[key] = items
        return items

    def _content(self, value: Any, apart: list[int]) -> Text:
        """Every key and item, but for the items at the positions that have facts of their own."""
        if isinstance(value, SETS):
            return digest(" ".join(sorted(map(self._whole, keys_of(value)))))
        items, known = values_of(value), set(apart)
        if not items:
            return Text("empty")
        texts = ["" if at in known else self._whole(item) for at, item in enumerate(items)]
        if isinstance(value, MAPPINGS):
            texts += map(self._whole, keys_of(value))
        if isinstance(value, collections.OrderedDict):  # it has a second order
            texts += map(self._whole, collections.OrderedDict.keys(value))
        return digest("\n".join(texts))

    def _whole(self, value: Any) -> str:
        if type(value) in self.literals:
            return ascii(value)
        if type(value) in (tuple, frozenset):
            texts = map(self._whole, value)
            return f"({', '.join(texts if type(value) is tuple else sorted(texts))})"
        return self.describe(value)

    def key_text(self, key: Any) -> str:
        return str(digest(self._whole(key)))

    def _find(self, holder: Any, key_text: str) -> Any:
        if (keyed := self._keyed.get(id(holder))) is None:
            keyed = self._keyed[id(holder)] = {}
            for key, value in list(dict.items(holder)):
                keyed.setdefault(self.key_text(key), []).append(value)
        [found] = keyed[key_text]
        return found


def _target(value: Any) -> Any:
    is_a_view = type(value) is types.MappingProxyType
    return gc.get_referents(value)[0] if is_a_view else weakref.ref.__call__(value)


def namespace_of(value: Any) -> Any:
    """Its attributes, without running any code of its own."""
    if isinstance(value, type):
        return type.__dict__["__dict__"].__get__(value)
    return object.__getattribute__(value, "__dict__")


def keys_of(holder: Any) -> list[Any]:
    base = next(kind for kind in (*MAPPINGS, *SETS) if isinstance(holder, kind))
    return list(base.__iter__(holder))


def values_of(holder: Any) -> list[Any]:
    if issubclass(type(holder), dict):
        return list(dict.values(holder))
    if type(holder) is types.MappingProxyType:
        return list(holder.values())
    base = next(kind for kind in (*SEQUENCES, *SETS) if isinstance(holder, kind))
    return list(base.__iter__(holder))
