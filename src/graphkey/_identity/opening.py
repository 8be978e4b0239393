"""Writes down as facts the objects that a compiler has looked into."""

import collections
import enum
import functools
import sys
import types
import weakref
from collections.abc import Collection, Iterable
from typing import Any

from graphkey._base.errors import Cause, UncacheableError
from graphkey._base.patches import unpatched
from graphkey._identity.code import with_inner
from graphkey._identity.facts import (
    CONTAINERS,
    MAPPINGS,
    ROOT,
    SETS,
    Fact,
    Failed,
    Reader,
    Text,
    keys_of,
    namespace_of,
    values_of,
)
from graphkey._identity.natives import text_of
from graphkey._identity.reach import HEAP_TYPE, HOLDERS, NATIVE_FUNCTIONS, native_base

Through = Collection[str] | bool  # the names of some attributes, or all, or none

EVERY_ITEM = "every item"  # among those names, for code that takes more than single keys
_MOST_FACTS = 500_000
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
# Each has a step of its own, or leads to the whole process.
_NOT_BY_NAME = frozenset(
    "__builtins__ __class__ __closure__ __dict__ __globals__ __mro__ __weakref__".split()
)
_VIEWS = frozenset(
    type(view())
    for each in (dict[int, int](), collections.OrderedDict[int, int]())
    for view in (each.keys, each.values, each.items)
)
_TOLD = frozenset({
    object, int, float, str, bytes, types.FunctionType, types.ModuleType, types.CodeType,
    weakref.ref, collections.OrderedDict, collections.defaultdict, functools.partial, property,
    types.SimpleNamespace, type(vars(Fact)["step"]), *CONTAINERS, *_VIEWS,
})  # fmt: skip
_PARTS: dict[type, tuple[str, ...]] = {
    **{kind: tuple(n for n in names if n != "__dict__") for kind, names in HOLDERS.items()},
    types.CellType: ("cell_contents",),
    collections.deque: ("maxlen",),
    collections.defaultdict: ("default_factory",),
    BaseException: ("args", "__cause__", "__context__"),
}


class Opening:
    """An object that was `touched` is described whole, at one level: every name or key that it has.

    Of its attributes' values, those under one of the `names` count. Such a value is opened in turn
    if it was touched too, or if it only holds others, as a list or a method does.
    """

    def __init__(self, reader: Reader, names: Collection[str], touched: Collection[int]) -> None:
        self.reader, self.names, self.touched = reader, names, touched
        self.facts: list[Fact] = []
        # Each piece of code: the facts whose code holds it, and at which position.
        self.code: dict[types.CodeType, list[tuple[int, int]]] = {}
        self.code_run: Collection[int] = ()  # the ids of the code that was traced or has run
        self.unread: set[int] = set()  # the ids of items that are known not to have been looked at
        self._with_code: set[int] = set()
        self._asked: dict[tuple[int, str, str], int] = {}
        self._opened: dict[int, Through] = {}
        self._waiting: collections.deque[tuple[int, Through]] = collections.deque()
        self._positions: dict[int, dict[Any, int]] = {}
        self._apart: dict[int, list[int]] = {}
        self._by_type: dict[int, list[Fact]] = {}  # those that leave out a value, by their parents

    def add(self, parent: int, step: str, argument: Any = None, *, by_type: bool = False) -> int:
        parent = self.first(parent)
        if (at := self._asked.get(asked := (parent, step, str(argument)))) is None:
            if (at := len(self.facts)) > _MOST_FACTS:
                raise UncacheableError("it reads too many objects", Cause.STEP)
            self._asked[asked] = at
            expected = self.reader.read(parent, step, argument, by_type=by_type)
            self.facts.append(Fact(parent, step, argument, expected))
            if by_type:
                self._by_type.setdefault(parent, []).append(self.facts[-1])
            if step == "item":
                self._apart.setdefault(parent, []).append(argument)
        return at

    def add_known(self, fact: Fact, value: Any) -> int:
        """For a step that must not be taken now, and that is known to have given `value`."""
        self.facts.append(fact._replace(expected=self.reader.note(value)))
        return len(self.facts) - 1

    def first(self, at: int) -> int:
        """The first fact that leads to the same object."""
        return at if at == ROOT else self.reader.first.get(id(self.reader.values[at]), at)

    def member(self, at: int, name: str, *, by_type: bool = False) -> int | None:
        """By its position, as the name may be the program's data. None if there is no such."""
        value = self.reader.values[at]
        try:
            position = self._position(value, name, self.reader.names_of)
        except (AttributeError, KeyError):
            return None
        self.add(at, "names")
        return self.add(at, "member", position, by_type=by_type)

    def item(self, at: int, key: Any, *, by_type: bool = False) -> int | None:
        """Of a mapping. None if it has no such key."""
        try:
            position = self._position(self.reader.values[at], key, keys_of, of_keys=True)
        except KeyError:
            return None
        return self.add(at, "item", position, by_type=by_type)

    def open(self, at: int, through: Through = False) -> None:
        """Goes `through` the attributes of these names, or through all, whatever they hold."""
        self._waiting.append((at, through))
        while self._waiting:
            at, through = self._waiting.popleft()
            value = self.reader.values[at := self.first(at)]
            is_plain = type(value) in self.reader.literals or type(value) in (Failed, Text)
            if is_plain or self.is_told_by_its_name(value):
                continue
            if (before := self._opened.get(id(value))) is None or _goes_further(through, before):
                self._opened[id(value)] = _together(before or False, through)
                self._open(at, value, through)

    def is_open(self, value: Any) -> bool:
        return id(value) in self._opened

    def is_a_registry(self, value: Any) -> bool:
        """Whether it is a dictionary of which only single keys were looked up."""
        return False

    def is_told(self, value: Any) -> bool:
        """Whether facts can tell all of its state, also that which is in no attribute."""
        kind = type(value)
        if kind in self.reader.literals or native_base(kind) in _TOLD or kind in _PARTS:
            return True
        is_code = issubclass(kind, (type, *NATIVE_FUNCTIONS))
        return is_code or issubclass(kind, (BaseException, enum.Enum)) or bool(text_of(value))

    def open_own(self, at: int, value: Any) -> bool:
        """For a runtime's types. Returns whether their native attributes are told by that."""
        return False

    def is_told_by_its_name(self, value: Any) -> bool:
        return False

    def by_name(self, value: Any) -> int | None:
        """A module, or a class or function that its module has under its name."""
        if isinstance(value, types.ModuleType):
            is_listed = sys.modules.get(value.__name__) is value
            return self.add(ROOT, "module", value.__name__) if is_listed else None
        home, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
        for path in (getattr(value, "__qualname__", "").split("."), [name]):
            found = module = sys.modules.get(home or "")
            for part in path:
                found = getattr(found, part, None)
            if module and found is value:
                at = self.add(ROOT, "module", home)
                for part in path:
                    at = self.add(at, "attribute", part)
                return at
        return None

    def _position(self, holder: Any, key: Any, listed: Any, *, of_keys: bool = False) -> int:
        place = id(holder) if of_keys else -id(holder)
        if place not in self._positions:
            self._positions[place] = {each: at for at, each in enumerate(listed(holder))}
        return self._positions[place][key]

    def _follow(self, at: int | None, through: Through = False) -> None:
        if at is not None:
            value = self.reader.values[at]
            self._note_code(at, value)
            holds = type(value) in _PARTS or isinstance(type(value), enum.EnumType)
            holds = holds or issubclass(type(value), CONTAINERS)
            if through or holds or id(value) in self.touched:
                self._waiting.append((at, through))

    def _note_code(self, at: int, value: Any) -> None:
        code = unpatched(value).__code__ if type(unpatched(value)) is types.FunctionType else value
        if type(code) is types.CodeType and id(value) not in self._with_code:
            self._with_code.add(id(value))
            for place, each in enumerate(with_inner(code)):
                self.code.setdefault(each, []).append((at, place))

    def _open(self, at: int, value: Any, through: Through) -> None:
        kind = type(value)
        self._note_code(at, value)
        if issubclass(kind, types.ModuleType):  # it gains names as others are imported
            for name in sorted(through) if not isinstance(through, bool) else ():
                if name in vars(value):
                    self._follow(self.add(at, "attribute", name), through)
            return
        if issubclass(kind, type):
            self._open_class(at, value, through)
            return
        if through and not self.is_told(value):
            raise UncacheableError(f"it uses a `{kind.__name__}`, which is native", Cause.STEP)
        if through:
            self._tell_values(at)
        if kind in _VIEWS:
            self._follow(self.add(at, "target"), through)
        elif issubclass(kind, CONTAINERS) and not self.is_a_registry(value):
            self._open_container(at, value, through)
        if kind is types.FunctionType:
            self._open_function(at, value)
            through = False
        elif issubclass(kind, NATIVE_FUNCTIONS):
            if not isinstance(getattr(value, "__self__", None), types.ModuleType | None):
                self._follow(self.add(at, "attribute", "__self__"), through)
            return
        elif issubclass(kind, weakref.ref):
            self._follow(self.add(at, "target"), through)
        for holder in kind.__mro__:
            for name in _PARTS.get(holder, ()):
                self._follow(self.add(at, "attribute", name), through)
        if kind.__flags__ & HEAP_TYPE:
            self._waiting.append((self.add(at, "type"), False if through is True else through))
        is_whole = kind is types.SimpleNamespace or issubclass(kind, enum.Enum)
        self._open_attributes(at, value, through, all_of_them=is_whole)
        if not self.open_own(at, value):
            self._open_native_attributes(at, kind, through)

    def _tell_values(self, at: int) -> None:
        """Real code has had it, and so may have read what the compiler took only the type of."""
        for parent, step, argument, _ in self._by_type.pop(at, ()):
            expected = self.reader.read(parent, step, argument, by_type=False)
            self.facts.append(Fact(parent, step, argument, expected))

    def _wanted(self, name: Any, through: Through) -> Through | None:
        """None if the attribute does not count, and else how to go on from it."""
        if through is True or (through and name in through):
            return through
        return False if name in self.names else None

    def _open_attributes(self, at: int, value: Any, through: Through, *, all_of_them: bool) -> None:
        try:
            names = self.reader.names_of(value)
        except AttributeError:
            return
        self.add(at, "names")
        for position, name in enumerate(names):
            if (further := self._wanted(name, through)) is not None or all_of_them:
                self._follow(self.add(at, "member", position), further or False)

    def _open_native_attributes(self, at: int, kind: type, through: Through) -> None:
        for name, is_a_slot in _native_attributes(kind):
            further = self._wanted(name, through if is_a_slot else False)
            if further is not None:
                self._follow(
                    self.add(at, "stored attribute" if is_a_slot else "attribute", name), further
                )

    def _open_container(self, at: int, value: Any, through: Through) -> None:
        literals = self.reader.literals
        for step, listed in _listings(value):
            for position, item in enumerate(listed):
                if type(item) not in literals and not _is_plain_tuple(item, literals):
                    inner = self.add(at, step, position)
                    if id(item) not in self.unread or _may_reach(through, value, position):
                        self._follow(inner, through)
        self.add(at, "content", sorted(self._apart.get(at, ())))

    def _open_function(self, at: int, function: types.FunctionType) -> None:
        for name in ("__defaults__", "__kwdefaults__", "__closure__"):
            if name != "__closure__" or function.__closure__:
                self._follow(self.add(at, "attribute", name))

    def _open_class(self, at: int, kind: type, through: Through) -> None:
        if not kind.__flags__ & HEAP_TYPE:
            return
        bases = self.add(at, "attribute", "__mro__")
        self.add(bases, "content", [])
        for position in range(1, len(kind.__mro__)):
            self._waiting.append(
                (self.add(bases, "item", position), through is not True and through)
            )
        self._waiting.append((self.add(at, "type"), False))
        self.add(at, "names")
        members, is_enum = namespace_of(kind), isinstance(kind, enum.EnumType)
        for position, name in enumerate(self.reader.names_of(kind)):
            member, further = members[name], self._wanted(name, through is not True and through)
            if name == "__dataclass_fields__":
                further = ("name", "default", "default_factory", "init", "kw_only", "compare")
            is_special = _is_special(name, member)
            has_run = type(member) is types.FunctionType and id(member.__code__) in self.code_run
            is_used = has_run or (id(member) in self.touched and callable(member))
            if further is not None or is_special or is_used or (is_enum and type(member) is kind):
                self._follow(self.add(at, "member", position), further or False)
        for name in ("__name__", "__qualname__"):
            if name in self.names:
                self.add(at, "attribute", name)


def _is_special(name: str, member: Any) -> bool:
    """Whether Python looks it up by itself, and does more than run it."""
    if not name[:2] == "__" == name[-2:] or name == "__doc__":
        return False
    if name in ("__init__", "__hash__"):  # attrs writes a random number into the second
        return type(member) is not types.FunctionType
    return type(member) is not dict or name.startswith("__dataclass")  # pydantic's hold addresses


def _may_reach(through: Through, holder: Any, position: int) -> bool:
    if isinstance(through, bool) or not isinstance(holder, MAPPINGS):
        return bool(through)
    key = keys_of(holder)[position]
    return EVERY_ITEM in through or type(key) is not str or key in through


def _goes_further(through: Through, before: Through) -> bool:
    if before is True or through is False:
        return False
    return through is True or before is False or not set(through) <= set(before)


def _together(one: Through, other: Through) -> Through:
    if one is True or other is True:
        return True
    return {*(one or ()), *(other or ())} or False


def _listings(value: Any) -> Iterable[tuple[str, list[Any]]]:
    if isinstance(value, MAPPINGS + SETS):
        yield "key", keys_of(value)
    if not isinstance(value, SETS):
        yield "item", values_of(value)


def _is_plain_tuple(value: Any, literals: Collection[object]) -> bool:
    return type(value) in (tuple, frozenset) and all(type(each) in literals for each in value)


@functools.lru_cache(maxsize=1024)
def _native_attributes(kind: type) -> list[tuple[str, bool]]:
    """Those that are not in its objects' dictionaries, and whether each is only a slot."""
    found = {
        name: isinstance(member, types.MemberDescriptorType)
        for each in reversed(kind.__mro__)
        for name, member in vars(each).items()
        if isinstance(member, _DESCRIPTORS) and name not in _NOT_BY_NAME
    }
    return list(found.items())
