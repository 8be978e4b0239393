"""All that is known of one library in this process: what was changed in it, and what ran in it."""

import types
from collections.abc import Callable
from typing import Any

from graphkey._base.errors import UncacheableError
from graphkey._identity import looking
from graphkey._identity.changes import Changes
from graphkey._identity.code import cell_values, code_digest, with_inner
from graphkey._identity.dependencies import Dependencies
from graphkey._identity.holders import ABSENT
from graphkey._identity.library import Library
from graphkey._identity.packaged import Packaged, is_packaged


class Runtime:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.changes = Changes(library)
        self.dependencies = Dependencies(library)
        self._packaged: dict[tuple[int, ...], Packaged] = {}

    def patches(self) -> list[tuple[str, Any]]:
        """Each place that the program has changed, with the key in there and the value."""
        listed = []
        for change in self.changes.found():
            value = "taken out" if change.value is ABSENT else change.value
            listed.append((change.place, (change.key, value)))
        return listed

    def followable(self, value: Any, digest: Callable[[Any], str]) -> Any:
        """What a key takes for a patch or an extension: itself, if `digest` can follow it.

        Installed code is known by its files. Of other functions only the code counts, and no
        compile is stored once that has run. For anything else it raises UncacheableError.
        """
        try:
            digest(value)
        except UncacheableError as refusal:
            return self._in_place_of(value, refusal)
        return value

    def by_files(self, installed: list[Any]) -> list[Any]:
        """A digest of installed functions or classes, and the other values that they reach."""
        roots = tuple(map(id, installed))
        if not (roots in self._packaged and self._packaged[roots].is_still(installed)):
            self._packaged[roots] = Packaged(installed, self.library)
        return [self._packaged[roots].digest, *self._packaged[roots].others]

    def _in_place_of(self, value: Any, refusal: UncacheableError) -> Any:
        foreign = self.library.foreign_in(value)
        if foreign and all(map(is_packaged, foreign)):
            return self._outline(value), self.by_files(foreign), [*map(_held_by, foreign)]
        if not all(type(each) is types.FunctionType for each in foreign):
            raise refusal
        codes = (code for function in foreign for code in with_inner(function.__code__))
        self.dependencies.forbid(codes, str(refusal))
        return self._outline(value)

    def _outline(self, root: Any) -> list[Any]:
        """Its code, and the plain values by which the library's own wrappers are told apart."""
        words: list[Any] = []
        waiting, seen = [root], {id(root)}
        for value in waiting:
            if type(value) is types.FunctionType:
                words.append((looking.home_of(value), code_digest(value.__code__)))
            elif callable(value) or looking.is_a(value, (tuple, list, dict)):
                words.append(looking.spelled(value))
            else:
                words.append(value)
            parts = [
                each for each in self.library.parts_if_own(value) or () if id(each) not in seen
            ]
            seen.update(map(id, parts))
            waiting += parts
        return words


def _held_by(installed: Any) -> list[Any]:
    """The data that a program may have given it. Files do not account for that."""
    is_a_function = type(installed) is types.FunctionType
    is_an_object = not (is_a_function or looking.is_a_class(installed))
    held = cell_values(installed) if is_a_function else []
    held += looking.attributes_of(installed).values() if is_an_object else ()
    return [each for each in held if not callable(each)]
