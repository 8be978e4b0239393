"""Numbers for what a library holds, alike in each process that has just imported it."""

import functools
import re
import types
import zlib
from collections.abc import Mapping
from typing import Any

from graphkey._identity import looking
from graphkey._identity.code import cell_values
from graphkey._identity.holders import Holder
from graphkey._identity.library import Library

_LITERALS = frozenset(map(id, (bool, bytes, complex, float, str, type(None))))
_NAMES = ("name", "_name", "_name_", "__name__", "__qualname__")
_CONTAINERS = (dict, list, set, tuple, frozenset)
_ADDRESSES = range(1 << 32, 1 << 48)
_SPELLED_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DEPTH = 3


def is_one_of(key: Any, candidates: list[Any], library: Library) -> bool:
    """Of a key that was taken out before graphkey looked, only the fingerprint is known."""
    if type(key) is int:
        return key in map(Fingerprints(library, {}).number, candidates)
    return any(key is each for each in candidates)


class Fingerprints:
    """`places` says where each table and object was first met, by its id."""

    def __init__(self, library: Library, places: Mapping[int, str]) -> None:
        self._library, self._places = library, places
        self._numbers: dict[int, int] = {}  # their holders keep the values alive

    def of(self, holder: Holder) -> tuple[list[int], list[int]]:
        """Those of the keys and the values that it first had. In a list or a set they are one."""
        keys, values = holder.first_content
        fingerprints = [*map(self.number, values)]
        return [*map(self.number, keys)] or fingerprints, fingerprints

    def place_of(self, holder: Holder) -> str:
        """Unlike the holder's own, it tells apart the items of one table."""
        return " ".join([holder.place, *(str(self.number(each)) for each in holder.route)])

    def number(self, value: Any) -> int:
        if type(value) is str and value.isidentifier():  # as nearly every key is
            return zlib.crc32(value.encode())
        if (number := self._numbers.get(id(value))) is None:
            words = self._words(self._library.stands_for(value), _DEPTH)
            number = zlib.crc32(ascii(words).encode())
            self._numbers[id(value)] = number
        return number

    def _words(self, value: Any, depth: int) -> object:
        kind = type(value)
        if id(kind) in _LITERALS:
            return value
        if kind is int:
            is_all_ones = not value & (value + 1)  # as a mask or a type's limit is
            return "an address" if value in _ADDRESSES and not is_all_ones else value
        parts = [self._words(each, depth - 1) for each in _parts_of(value)] if depth else []
        if kind is types.FunctionType:
            code = value.__code__
            return looking.home_of(value), code.co_qualname, code.co_firstlineno, parts
        if kind is frozenset:
            parts.sort(key=ascii)
        return looking.home_of(value), looking.spelled(value), self._name(value), parts

    def _name(self, value: Any) -> object:
        """What tells an object from the others of its class."""
        if looking.is_a_class(value):
            return None
        if looking.is_a(value, (types.MethodDescriptorType, types.WrapperDescriptorType)):
            return value.__qualname__
        held = looking.attributes_of(value)
        names = [held[each] for each in _NAMES if type(held.get(each)) is str]
        if looking.is_a(value, (range, re.Pattern)) or self._is_own_and_native(value):
            names.append(repr(value))
        return self._places.get(id(value)), _SPELLED_ADDRESS.sub("", " ".join(names))

    def _is_own_and_native(self, value: Any) -> bool:
        """As a data type or a device is."""
        library, kind = self._library, type(value)
        if not library.is_own_module(looking.name_of(kind)[0]) or library.is_data(value):
            return False
        is_native = type(looking.member(kind, "__repr__")) is not types.FunctionType
        return is_native and not looking.is_a(value, _CONTAINERS)


def _parts_of(value: Any) -> list[Any]:
    """Those that stay as they are. A closure may also count and remember."""
    kind = type(value)
    if not looking.can_be_compared(kind):
        return []
    if kind is types.FunctionType:
        return [each for each in cell_values(value) if callable(each) or type(each) is str]
    if kind is frozenset:
        return list(value)
    if looking.is_a(value, tuple):
        return list(tuple.__iter__(value))
    if kind in (functools.partial, functools.partialmethod):
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (staticmethod, classmethod, types.MethodType):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset]
    held = looking.attributes_of(value) if callable(value) else {}
    return [held["__wrapped__"]] if "__wrapped__" in held else []
