"""What a finished build depended on, and whether this machine has the same.

A *rival* is a file that was not read, and that a search for a header or a library could find.
"""

import os
from collections.abc import Collection, Iterable

from graphkey._runtimes.extension import texts
from graphkey._runtimes.extension.linking import Linked
from graphkey._runtimes.extension.lookups import Lookups, listing_digest, names_of
from graphkey._runtimes.extension.machine import Machine
from graphkey._runtimes.extension.notes import Notes
from graphkey._runtimes.extension.preprocessing import Preprocessed
from graphkey.plugin import Conditions, Reason, UncacheableError, Unsavable, hex_digest
from graphkey.plugin.code import OTHER_COMPILER, is_installed

_NEW = "is new, and may be found in place of another"
_OTHER_FILES = Reason("headers", "a folder in which it asks for headers has other files")


def of_compiles(machine: Machine) -> Conditions:
    """Raises Unsavable."""
    places, commands = machine.places, machine.commands
    passes = [each for command in machine.compiles for each in machine.preprocessed[command]]
    flags = [word for command in machine.compiles for word in command.arguments]
    opened = {path for each in passes for path in each.read}
    probes = texts.probes_in(opened, flags)
    lookups = _lookups_of(passes, probes)
    _check_none_is_precompiled(lookups)
    found = lookups.found()
    read = _as_spelled(opened, found)

    folders = [folder for folder in places.folders if folder]
    names_folders = texts.names_folders(read, flags, folders, machine.installed)
    names_folders |= any(each.names_folders for each in commands)
    # Where a macro says what `__has_include` asks about, any new file may be the answer.
    askers = {os.path.join(os.path.dirname(path), "") for path in opened}
    listed = _outermost([*lookups.folders, *askers]) if probes.computed else []
    return {
        "toolchains": machine.identities,
        "folders": _folders_digest(machine) if names_folders else None,
        "count of folders": len(places.folders),
        "headers": _described(read, machine),
        "header search": lookups.written(places, read),
        "header rivals": _described(found - read, machine),
        "listings": _listings(listed, machine),
        "preprocessed": machine.preprocessed_digest,
    }


def of_links(machine: Machine, links: list[Linked], own: Collection[str]) -> Conditions:
    """`own` are the objects that the build has made."""
    read = {path for each in links for path in each.read if path not in own}
    folders = [folder for each in links for folder in each.folders]
    lookups = Lookups(list(dict.fromkeys(folders)), {n for e in links for n in e.names}, set())
    written = lookups.written(machine.places, read)
    rivals = Lookups.here(written, machine.places, read).found() - read
    return {
        "libraries": _described(read, machine),
        "library search": written,
        "library rivals": sorted(map(machine.places.written, rivals)),
    }


def files_of(conditions: Conditions, machine: Machine) -> list[str]:
    kinds = ("headers", "header rivals", "libraries")
    return [path for kind in kinds for path in _here(conditions[kind], machine)]


def why_not(old: Conditions, machine: Machine) -> Reason | None:
    pairs = zip(machine.identities, old["toolchains"], strict=True)
    if any(now not in (None, then) for now, then in pairs):
        return OTHER_COMPILER
    if old["count of folders"] != len(machine.places.folders):
        return Reason("headers", "a variable adds other folders to the search for its headers")
    if old["folders"] not in (None, _folders_digest(machine)):
        return Reason("options", "its code has the name of a folder, which is another here")
    # A project's own files are often young, or are written anew at each start.
    steady = [
        path for path in files_of(old, machine) if path in machine.installed or is_installed(path)
    ]
    machine.hash_together(steady)
    changed = _changed(old["headers"], machine)
    doubt, state = (None, "") if changed else _doubt(old, machine)
    if reason := changed or _changed(old["libraries"], machine) or _other_library(old, machine):
        return reason
    return None if doubt is None or _preprocessor_agrees(old, machine, state) else doubt


def _changed(described: dict[str, list[object]], machine: Machine) -> Reason | None:
    for written, (expected, was_installed) in described.items():
        path = machine.places.here(written)
        if (found := path and machine.digest(path)) == expected:
            continue
        # A machine with no compiler need not have what comes with one. It could build nothing else.
        if found or machine.can_build or not was_installed:
            return Reason(
                "headers", f"{_name(path or written)} {'changed' if found else 'is gone'}"
            )
    return None


def _doubt(old: Conditions, machine: Machine) -> tuple[Reason | None, str]:
    """Why a search for a header may end otherwise now, and a digest of what it would meet."""
    read = set(_here(old["headers"], machine))
    rivals = Lookups.here(old["header search"], machine.places, read).found(known=read) - read
    new = rivals.difference(_here(old["header rivals"], machine))
    # The installed folders of a machine with no compiler are bound to be others.
    listed = {f: then for f, then in old["listings"].items() if machine.can_build or not then[1]}
    now = _listings(_here(listed, machine), machine)

    if new:
        doubt = Reason("headers", f"{_name(min(new))} {_NEW}")
    elif any(then[0] is None or now.get(f, [None])[0] != then[0] for f, then in listed.items()):
        doubt = _OTHER_FILES
    elif not (changed := _changed(old["header rivals"], machine)):
        return None, ""
    else:
        doubt = changed
    is_whole = all(digest for digest, _ in now.values())
    state = ascii((old, machine.places.folders, _described(rivals, machine), now))
    return doubt, hex_digest(state.encode()) if is_whole else ""


def _preprocessor_agrees(old: Conditions, machine: Machine, state: str) -> bool:
    notes = Notes(machine.places.build)
    if state and state == notes.confirmed:
        return True
    try:
        agrees = machine.can_build and machine.preprocessed_digest == old["preprocessed"]
    except (UncacheableError, Unsavable):
        return False  # the build meets the same, and tells of it
    if agrees and state:
        notes.confirm(state)
    return agrees


def _other_library(old: Conditions, machine: Machine) -> Reason | None:
    read = set(_here(old["libraries"], machine))
    rivals = Lookups.here(old["library search"], machine.places, read).found(known=read) - read
    if new := rivals.difference(_here(old["library rivals"], machine), machine.outputs):
        return Reason("headers", f"{_name(min(new))} {_NEW}")
    return None


def _lookups_of(passes: list[Preprocessed], probes: texts.Probes) -> Lookups:
    folders = [folder for each in passes for folder in each.folders]
    names = probes.names.union(*(each.names for each in passes))
    paths = probes.beside.union(*(each.beside for each in passes))
    # A header that the compiler includes unasked has no directive.
    opened = {path for each in passes for path in each.read}
    names |= names_of(opened, set(folders))
    return Lookups(list(dict.fromkeys(folders)), names, paths)


def _as_spelled(opened: set[str], found: set[str]) -> set[str]:
    """GCC tells where a link led. What counts is the link, which can be pointed elsewhere."""
    others = {path: os.path.realpath(path) for path in opened - found}
    targets = {path: os.path.realpath(path) for path in found - opened}
    links = {path for path, target in targets.items() if target in others.values()}
    told = {path for path, target in others.items() if target in targets.values()}
    return (opened - told) | links


def _check_none_is_precompiled(lookups: Lookups) -> None:
    for suffix in (".gch", ".pch"):
        names, paths = ({each + suffix for each in listed} for listed in lookups[1:])
        # GCC takes a folder of that name too.
        in_folders = (folder + name for folder in lookups.folders for name in names)
        if found := next(filter(os.path.exists, [*paths, *in_folders]), None):
            raise Unsavable(f"{os.path.basename(found)} is precompiled, and may be stale", None)


def _described(paths: Iterable[str], machine: Machine) -> dict[str, list[object]]:
    """Each file's digest, and whether it is installed."""
    written, installed = machine.places.written, machine.installed
    return {written(path): [machine.digest(path), path in installed] for path in sorted(paths)}


def _listings(folders: list[str], machine: Machine) -> dict[str, list[object]]:
    return {
        machine.places.written(each): [
            listing_digest(each, machine.outputs),
            each in machine.installed,
        ]
        for each in folders
    }


def _outermost(folders: list[str]) -> list[str]:
    """A listing passes over hidden folders, so one below such a folder stays."""
    kept: list[str] = []
    for folder in sorted(set(folders)):
        below = [os.sep + folder[len(each) :] for each in kept if folder.startswith(each)]
        if all(f"{os.sep}." in rest for rest in below):
            kept.append(folder)
    return kept


def _here(written: Iterable[str], machine: Machine) -> list[str]:
    return list(filter(None, map(machine.places.here, written)))


def _folders_digest(machine: Machine) -> str:
    return hex_digest(ascii(machine.places.folders[: machine.places.named]).encode())


def _name(path: str) -> str:
    return os.sep.join(path.split(os.sep)[-2:])
