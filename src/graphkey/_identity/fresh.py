"""Compares a library that was imported before graphkey with a fresh import, in another Python.

Nothing else can tell that a program has put other data there, or other code of the library's own.
"""

import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
from collections import defaultdict

from graphkey._base import processes
from graphkey._base.digest import hex_digest
from graphkey._base.errors import Cause, UncacheableError
from graphkey._identity import looking, remembering
from graphkey._identity.fingerprints import Fingerprints
from graphkey._identity.holders import ABSENT, MODULE, Change, Holder, Holders
from graphkey._identity.library import Library
from graphkey._identity.unproved import SeenLate

_SECONDS = 120
# By place: the keys' fingerprints, and those of their values.
_Outline = dict[str, tuple[list[int], list[int]]]


def compare(library: Library, late: SeenLate) -> list[Change]:
    """Tells each holder which of its items are not a fresh import's, and gives what is missing.

    Raises UncacheableError if the library cannot be imported again.
    """
    fresh = _fresh_outline(library, late.modules)
    fingerprints = Fingerprints(library, late.places)
    by_place = defaultdict(list)
    for holder in late.holders:
        if holder.place not in fresh and _is_an_own_module(holder, library):
            raise _refusal(holder.place)
        by_place[fingerprints.place_of(holder)].append(holder)
    taken_out = []
    for place in by_place.keys() & fresh.keys():  # a new place shows in the item that leads to it
        missing = _compare_place(by_place[place], *fresh[place], fingerprints)
        taken_out += [Change(by_place[place][0], key, ABSENT) for key in sorted(missing)]
    return taken_out


def _is_an_own_module(holder: Holder, library: Library) -> bool:
    return holder.kind == MODULE and library.is_own_file(str(holder.module.get("__file__")))


def _compare_place(
    holders: list[Holder],
    fresh_keys: list[int],
    fresh_values: list[int],
    fingerprints: Fingerprints,
) -> set[int]:
    """Gives the fingerprints of the keys that none of them has."""
    found = [*map(fingerprints.of, holders)]
    if found == [(fresh_keys, fresh_values)]:
        return set()
    known, items = set(fresh_keys), set(zip(fresh_keys, fresh_values, strict=True))
    for holder, (keys, values) in zip(holders, found, strict=True):
        pairs = enumerate(zip(keys, values, strict=True))
        odd = frozenset(at for at, item in pairs if item not in items)
        holder.began_empty = not fresh_values
        holder.added = frozenset(at for at in odd if keys[at] not in known)
        holder.altered = odd - holder.added
    return known.difference(*(keys for keys, _ in found))


def _fresh_outline(library: Library, modules: list[str]) -> _Outline:
    """It is remembered for as long as the files and the variables stay as they are."""
    imported = map(sys.modules.get, [*modules, *library.dependencies])
    named = (looking.attributes_of(each).get("__file__") for each in imported)
    files = [each for each in named if type(each) is str]
    circumstances = modules, _variables(library), sys.version
    kind = f"import {hex_digest(ascii(circumstances).encode())}"
    outline: _Outline = remembering.of_content(kind, files, lambda: _ask(library, modules))
    return outline


def _variables(library: Library) -> list[tuple[str, str]]:
    """Without those that name a folder, as each job may have its own."""
    own = (name for name in os.environ if name.startswith(library.variables))
    return sorted((name, os.environ[name]) for name in own if not name.endswith(("_DIR", "_HOME")))


def _ask(library: Library, modules: list[str]) -> _Outline:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # No search path leads to a package that is installed as editable.
    package_file = str(sys.modules[library.packages[0]].__file__)
    folder = os.path.dirname(os.path.dirname(os.path.abspath(package_file)))
    try:
        with processes.spawn(__name__, folder, *looking.name_of(type(library)), **pipes) as child:
            try:
                with processes.without_sigpipe():
                    answer, _ = child.communicate(f"{json.dumps(modules)}\n".encode(), _SECONDS)
            finally:
                child.kill()
        return dict(json.loads(answer))
    except (OSError, ValueError, subprocess.SubprocessError):
        raise _refusal(library.packages[0]) from None


def _refusal(module: str) -> UncacheableError:
    return UncacheableError(
        f"`{module}` was imported before graphkey was switched on, and another Python could not "
        "import it to compare. Switch graphkey on before that import",
        Cause.STATE,
    )


def serve(folder: str, module: str, class_name: str) -> None:
    """In the other Python."""
    sys.path.append(folder)
    modules = json.loads(input())  # a fork of the program may keep the pipe open
    with open(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # an import may print
        for name in modules:
            with contextlib.suppress(Exception):  # some modules are made, and have no file
                importlib.import_module(name)
        kind = functools.reduce(getattr, class_name.split("."), importlib.import_module(module))
        json.dump(_outline(kind(), modules), answer)  # type: ignore[operator]
    os._exit(0)


def _outline(library: Library, modules: list[str]) -> _Outline:
    holders = Holders(None)
    found = holders.add_modules(modules, library.opens, library.skips)
    fingerprints = Fingerprints(library, holders.places)
    outline: _Outline = defaultdict(lambda: ([], []))
    for holder in found:
        keys, values = fingerprints.of(holder)
        all_keys, all_values = outline[fingerprints.place_of(holder)]
        all_keys += keys
        all_values += values
    return outline
