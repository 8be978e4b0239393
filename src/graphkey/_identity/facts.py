"""Facts about Python objects: data by which another process finds them again, and compares them.

A fact is one step from the value of an earlier fact, and a description of where that leads. So an
object is known by the way to it, by what it is, and by which other ways lead to it too.
docs/formats.md has the grammar.
"""

import collections
import enum
import functools
import gc
import importlib
import sys
import types
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from blake3 import blake3

from graphkey._base.patches import unpatched
from graphkey._identity import looking, natives
from graphkey._identity.code import code_digest, is_pythons_file
from graphkey._identity.reach import LITERALS, NATIVE_FUNCTIONS

ROOT, ANY, AS = -1, "any ", "as "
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


@functools.lru_cache(maxsize=16384)
def name_mark(name: str) -> str:
    return digest(name)[:6]


def digest(text: str) -> Text:
    return Text(blake3(text.encode("utf-8", "surrogatepass")).hexdigest(16))


class Reader:
    """Takes steps and describes their values. A runtime derives from it to add its own of both."""

    literals: frozenset[object] = LITERALS
    incidental: frozenset[str] = _INCIDENTAL

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.values: list[Any] = []
        self.first: dict[int, int] = {}  # the first fact of each object, by its id
        self.at = 0  # the fact that is being read
        # If it is set, a class's method counts only if `name_mark` of its name is in here.
        self.methods_in_use: Collection[str] | None = None
        self._listed: dict[int, list[Any]] = {}
        self._keyed: dict[int, dict[str, list[Any]]] = {}
        self.steps: dict[str, Callable[[Any, Any], Any]] = {
            "root": lambda _, name: roots[name],
            "module": lambda _, name: sys.modules[name],
            "import": lambda _, name: Text(type(importlib.import_module(name)).__name__),
            "attribute": getattr,
            "stored attribute": object.__getattribute__,
            "type": lambda value, _: type(value),
            "namespace": lambda value, _: namespace_of(value),
            "names": self._names,
            "member": lambda value, at: self._members(value)[at],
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

    def read(self, parent: int, step: str, argument: Any, *, by_type: bool = False) -> str:
        """Adds a fact's value, and describes it."""
        self.at = len(self.values)
        return self.note(self.take(parent, step, argument), by_type=by_type)

    def take(self, parent: int, step: str, argument: Any) -> Any:
        try:
            return self.steps[step](self.values[parent] if parent != ROOT else None, argument)
        except Exception as error:
            return Failed(type(error).__name__)

    def note(self, value: Any, *, by_type: bool = False) -> str:
        """Makes it the next fact's value, and describes it."""
        self.values.append(value)
        return self.described(len(self.values) - 1, by_type=by_type)

    def described(self, at: int, *, by_type: bool) -> str:
        value = self.values[at]
        kind = type(value)
        if kind is Text:
            return str(value)
        if kind in self.literals:
            return ANY + kind.__name__ if by_type else self.describe(value)
        if kind in _WITHOUT_IDENTITY or kind is Failed:
            return self.describe(value)
        first = self.first.setdefault(id(value), at)
        return self.describe(value) if first == at else f"{AS}{first}"

    def runs_code(self, holder: Any, name: str) -> bool:
        """Whether asking for an attribute may run code that is not known to change nothing."""
        kind = type(holder)
        hooks = [looking.member(kind, "__getattribute__")]
        owners = (kind, holder) if looking.is_a_class(holder) else (kind,)
        members = [m for each in owners if (m := looking.member(each, name)) is not None]
        for member in members:
            is_a_property = looking.is_a(member, property)
            hooks += [
                member.fget if is_a_property else None,
                looking.member(type(member), "__get__"),
            ]
        held = looking.attributes_of(holder)
        if not members and name not in held:
            hooks.append(looking.member(kind, "__getattr__"))
            hooks.append(held.get("__getattr__") if issubclass(kind, types.ModuleType) else None)
        is_cached = any(type(each) is functools.cached_property for each in members)
        return (is_cached and name not in held) or not all(map(self.changes_nothing, hooks))

    def changes_nothing(self, hook: Any) -> bool:
        if type(hook) is types.FunctionType:
            return self.is_own_file(hook.__code__.co_filename)
        return hook is None or type(hook) in NATIVE_FUNCTIONS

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
            return f"module {looking.home_of(value)}"
        if issubclass(kind, type):
            return "class {}.{}".format(*looking.name_of(value))
        if issubclass(kind, enum.Enum):
            return f"{kind.__module__}.{kind.__qualname__}.{value._name_}"
        if issubclass(kind, NATIVE_FUNCTIONS):
            return f"native {getattr(value, '__module__', '')} {value.__qualname__}"
        if (text := natives.text_of(value)) is not None:
            return f"a {kind.__qualname__} {digest(text)}"
        for base in (int, float, str, bytes):
            if issubclass(kind, base):
                return f"a {kind.__qualname__} {digest(vars(base)['__repr__'](value))}"
        return f"a {kind.__module__}.{kind.__qualname__}"

    def is_own_file(self, file: str) -> bool:
        """Whether the key says what is in it."""
        return is_pythons_file(file)

    def names_of(self, value: Any) -> list[Any]:
        namespace = namespace_of(value)
        names = [name for name in namespace if name not in self.incidental]
        if self.methods_in_use is None or not looking.is_a_class(value):
            return names
        names.sort(key=lambda name: name == "__doc__")  # which is first only if it is written
        return [name for name in names if not self._is_an_unused_method(value, name)]

    def _is_an_unused_method(self, kind: type, name: Any) -> bool:
        """One that no code names, that Python does not look for, and that hides no other."""
        if type(namespace_of(kind)[name]) is not types.FunctionType or name[:2] == "__":
            return False
        is_inherited = any(name in namespace_of(base) for base in looking.bases_of(kind)[1:])
        return not (is_inherited or name_mark(name) in (self.methods_in_use or ()))

    def _names(self, value: Any, _: None) -> Text:
        return digest(ascii(self._names_and_members(value)[0]))

    def _members(self, value: Any) -> list[Any]:
        members: list[Any] = self._names_and_members(value)[1]
        return members

    def _names_and_members(self, value: Any) -> list[Any]:
        if (listed := self._listed.get(-id(value))) is None:
            namespace, names = namespace_of(value), self.names_of(value)
            listed = self._listed[-id(value)] = [names, [namespace[name] for name in names]]
        return listed

    def _items(self, holder: Any) -> list[Any]:
        if (items := self._listed.get(id(holder))) is None:
            items = self._listed[id(holder)] = values_of(holder)
        return items

    def _content(self, value: Any, apart: list[int]) -> Text:
        """Every key and item, but for the items at the positions that have facts of their own."""
        if issubclass(type(value), SETS):
            return digest(" ".join(sorted(map(self._whole, keys_of(value)))))
        items, known = values_of(value), set(apart)
        if not items:
            return Text("empty")
        texts = ["" if at in known else self._whole(item) for at, item in enumerate(items)]
        if issubclass(type(value), MAPPINGS):
            texts += map(self._whole, keys_of(value))
        if issubclass(type(value), collections.OrderedDict):  # it has a second order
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
    if issubclass(type(value), weakref.ref):
        return weakref.ref.__call__(value)
    return gc.get_referents(value)[0]  # of a view


def namespace_of(value: Any) -> Any:
    """Its attributes, without running any code of its own."""
    if looking.is_a_class(value):
        return looking.members_of(value)
    return object.__getattribute__(value, "__dict__")


def keys_of(holder: Any) -> list[Any]:
    base = next(kind for kind in (*MAPPINGS, *SETS) if issubclass(type(holder), kind))
    return list(base.__iter__(holder))


def values_of(holder: Any) -> list[Any]:
    if issubclass(type(holder), dict):
        return list(dict.values(holder))
    if type(holder) is types.MappingProxyType:
        return list(holder.values())
    base = next(kind for kind in (*SEQUENCES, *SETS) if issubclass(type(holder), kind))
    return list(base.__iter__(holder))
