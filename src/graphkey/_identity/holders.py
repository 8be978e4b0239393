"""Every place in a library where a program can put something, and what the library left there."""

import ctypes
import gc
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from graphkey._identity import looking

ABSENT = object()
MODULE, CLASS, OBJECT, TABLE = "module", "class", "object", "table"
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_GROUP_SIZE = 256
_NOWHERE: frozenset[int] = frozenset()
# Up to Python 3.12, each write to a dictionary changes the number after its length (PEP 509).
_HAS_VERSIONS = sys.implementation.name == "cpython" and sys.version_info < (3, 13)
_VERSION_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
_CONTAINERS = (dict, list, set)
# The commonest values, which hold nothing.
_LEAVES = frozenset(
    map(id, (str, int, bool, float, type(None), types.FunctionType, types.BuiltinFunctionType))
)


class Change(NamedTuple):
    holder: "Holder"
    key: Any  # a name, a dictionary's key, or a position in a list
    value: Any  # ABSENT if it was taken out

    @property
    def place(self) -> str:
        return f"{self.holder.place}.{self.key}" if type(self.key) is str else self.holder.place


class Holder:
    """The namespace of a module, a class or an object, or else a dictionary, a list or a set."""

    __slots__ = """_last _own _state added altered began_empty content first_content kind module
        place route""".split()

    def __init__(
        self,
        kind: str,
        place: str,
        module: dict[str, Any],
        content: Any,
        route: tuple[Any, ...] = (),
    ) -> None:
        self.kind, self.place, self.module, self.content = kind, place, module, content
        self.route = route  # the keys and the items on the way to it that `place` does not spell
        # These stay alive, so that no other object gets their ids.
        self.first_content = _listed(content)
        self.began_empty = not self.first_content[1]
        # For one that was first seen late: the positions at which a fresh import has no such key,
        # and those at which it has another value.
        self.added = self.altered = _NOWHERE
        self._own: dict[object, int | None] | None = None
        self._last: dict[object, int] = {}
        self._state: set[object] | None = None

    @property
    def is_a_table(self) -> bool:
        return self.kind == TABLE

    def had(self, key: Any) -> bool:
        """Whether it had this very key, or this position, when it was first seen."""
        keys, values = self.first_content
        if issubclass(type(self.content), list):
            return bool(key < len(values))
        return any(each is key for each in keys)

    def route_to(self, key: Any, value: Any) -> tuple[Any, ...]:
        if type(key) is str:
            return self.route
        return (*self.route, key if issubclass(type(self.content), dict) else value)

    def first_items(self) -> Iterator[tuple[Any, Any]]:
        keys, values = self.first_content
        return zip(keys or range(len(values)), values, strict=True)

    def first(self, key: Any) -> Any:
        """What it had under a name when it was first seen, unless that name had been added."""
        pairs = enumerate(self.first_items()) if type(key) is str else ()
        found = (value for at, (name, value) in pairs if name is key and at not in self.added)
        return next(found, ABSENT)

    def disown(self, is_doubtful: Callable[[Change], bool]) -> list[Change]:
        """For one that a program may have changed before it was first seen.

        Gives the items that are doubtful or not a fresh import's, if the last look still saw them.
        """
        is_a_set = issubclass(type(self.content), set)
        items = (Change(self, None if is_a_set else k, v) for k, v in self.first_items())
        odd = self.added | self.altered
        doubtful = {at: each for at, each in enumerate(items) if at in odd or is_doubtful(each)}
        slots = list(_marks(self.content, *self.first_content)) if doubtful else []
        unchanged = [
            at for at in doubtful if self._owned().get(slots[at]) == self._last.get(slots[at])
        ]
        for at in doubtful:
            self._owned()[slots[at]] = None
        return [doubtful[at] for at in unchanged]

    def changes(self) -> list[Change]:
        own = self._owned()
        found = [change for _, _, change in self._read_unlike(own)]
        if gone := (own.keys() - self._last.keys()).difference(self._state or ()):
            first = zip(_marks(self.content, *self.first_content), self.first_items(), strict=False)
            found += [Change(self, key, ABSENT) for slot, (key, _) in first if slot in gone]
        return found

    def accept(self, is_own: Callable[[Change], bool]) -> None:
        """Takes what has changed since the last look for the library's own work."""
        own, before = self._owned(), self._last
        written = self._read_unlike(before)
        self._state = self._state or set()
        for slot, mark, change in written:
            if is_own(change):
                own[slot] = mark
                self._state.add(slot)
        for slot in before.keys() - self._last.keys():
            own.pop(slot, None)

    def _owned(self) -> dict[object, int | None]:
        if self._own is None:
            self._last = _marks(self.content, *self.first_content)
            self._own = dict(self._last)
        return self._own

    def _read_unlike(self, marks: Mapping[object, int | None]) -> list[tuple[object, int, Change]]:
        keys, values = _listed(self.content)
        self._last = _marks(self.content, keys, values)
        is_a_set = issubclass(type(self.content), set)
        keys = keys or ((None,) * len(values) if is_a_set else tuple(range(len(values))))
        items = zip(self._last.items(), keys, values, strict=True)
        return [
            (slot, mark, Change(self, key, value))
            for (slot, mark), key, value in items
            if marks.get(slot) != mark
        ]


class Holders:
    """Thousands of them, of which few change. So they are compared a group at a time."""

    def __init__(self, version_of: Callable[[dict[Any, Any]], int] | None) -> None:
        self._version_of = version_of
        self._groups: list[_Group] = []
        self._seen: dict[int, object] = {}
        self.places: dict[int, str] = {}  # where each table and object was first met, by its id
        self._exclude(sys.modules, sys.path, sys.meta_path, sys.argv)

    def add_modules(
        self, names: list[str], opens: Callable[[Any], bool], skips: Callable[[str], bool]
    ) -> list[Holder]:
        found = []
        for name in names:
            module = sys.modules.get(name)
            if skips(name):
                held = looking.attributes_of(module).values()
                self._exclude(*(each for each in held if type(each) is dict))
            elif looking.is_a(module, types.ModuleType) and looking.home_of(module) == name:
                found += self._add(module, opens, skips)
        return found

    def _add(
        self, module: Any, opens: Callable[[Any], bool], skips: Callable[[str], bool]
    ) -> list[Holder]:
        """The module, and all that it leads to but for other modules and foreign objects."""
        scope = looking.attributes_of(module)
        assert isinstance(scope, dict)
        found = [Holder(MODULE, scope["__name__"], scope, scope)]
        self._seen[id(scope)] = scope
        for holder in found:
            for key, value in holder.first_items():
                if id(type(value)) in _LEAVES or id(value) in self._seen:
                    continue
                inner = _inside(value, scope["__name__"], opens)
                if inner and not (type(key) is str and key.startswith("__")):
                    self._seen[id(value)] = value
                    place = self.places[id(value)] = Change(holder, key, value).place
                    if not skips(place):
                        route = holder.route_to(key, value)
                        found.append(Holder(inner[0], place, scope, inner[1], route))
        return found

    def _exclude(self, *values: object) -> None:
        self._seen |= {id(each): each for each in values}

    def watch(self, holders: list[Holder]) -> None:
        dictionaries = [each for each in holders if type(each.content) is dict]
        others = [each for each in holders if type(each.content) is not dict]
        for at in range(0, len(dictionaries), _GROUP_SIZE):
            group = dictionaries[at : at + _GROUP_SIZE]
            self._groups.append(_Group(group, self._reader_of_versions(group)))
        for at in range(0, len(others), _GROUP_SIZE):
            self._groups.append(_Group(others[at : at + _GROUP_SIZE], None))

    def _reader_of_versions(self, holders: list[Holder]) -> Callable[[], list[int]] | None:
        contents = [each.content for each in holders]
        if _HAS_VERSIONS:
            tags = [ctypes.c_uint64.from_address(id(each) + _VERSION_OFFSET) for each in contents]
            return lambda: [tag.value for tag in tags]
        if version_of := self._version_of:
            return lambda: [*map(version_of, contents)]
        return None

    def touched(self) -> list[Holder]:
        """Those that have changed since this was last asked."""
        return [holder for group in self._groups for holder in group.touched()]


class _Group:
    def __init__(self, holders: list[Holder], versions: Callable[[], list[int]] | None) -> None:
        self._holders, self._versions = holders, versions
        self._contents = [each.content for each in holders]
        self._whole = self._state()
        self._each = self._whole if versions else [*map(_addresses, self._contents)]

    def touched(self) -> list[Holder]:
        if (whole := self._state()) == self._whole:
            return []
        each = whole if self._versions else [*map(_addresses, self._contents)]
        compared = zip(self._holders, self._each, each, strict=True)
        self._whole, self._each = whole, each
        return [holder for holder, before, now in compared if before != now]

    def _state(self) -> Any:
        return self._versions() if self._versions else _addresses(*self._contents)


def _addresses(*contents: Any) -> bytes:
    """Of all that they hold. It is ten times as fast as a call of `id` for each."""
    held = tuple(gc.get_referents(*contents))
    return ctypes.string_at(id(held) + tuple.__basicsize__, len(held) * _POINTER_BYTES)


def _inside(value: Any, module: str, opens: Callable[[Any], bool]) -> tuple[str, Any] | None:
    kind = type(value)
    if issubclass(kind, _CONTAINERS):
        return TABLE, value
    if issubclass(kind, type):
        is_at_home = looking.name_of(value)[0] == module
        return (CLASS, looking.dictionary_of(value)) if is_at_home else None
    if issubclass(kind, types.ModuleType) or not opens(value):
        return None
    if attributes := looking.attributes_of(value):
        return OBJECT, attributes
    # One with slots may be a table in all but name, as torch's `OrderedSet` is.
    if not {"__slots__", "__len__"} <= looking.members_of(kind).keys():
        return None
    tables = [each for each in gc.get_referents(value) if type(each) in _CONTAINERS]
    return (TABLE, tables[0]) if len(tables) == 1 else None


def _listed(content: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Its keys, if it has any, and its values."""
    if issubclass(type(content), dict):
        return tuple(dict.keys(content)), tuple(dict.values(content))
    base = list if issubclass(type(content), list) else set
    return (), tuple(base.__iter__(content))


def _marks(content: Any, keys: tuple[Any, ...], values: tuple[Any, ...]) -> dict[object, int]:
    """A number for each item, which changes when the item does. It keeps nothing alive."""
    if issubclass(type(content), dict):
        slots = (key if type(key) is str else id(key) for key in keys)
        return dict(zip(slots, map(id, values), strict=True))
    if issubclass(type(content), set):
        return dict.fromkeys(map(id, values), 0)
    return dict(enumerate(map(id, values)))
