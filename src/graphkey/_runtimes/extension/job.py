"""One run of ninja as a job. It has no value: what it makes are the files in the build's folder."""

import contextlib
import os
import platform
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from graphkey._runtimes.extension import conditions
from graphkey._runtimes.extension.delivering import Output, deliver
from graphkey._runtimes.extension.linking import Linked, link_again
from graphkey._runtimes.extension.machine import Machine, digest_of, side_by_side
from graphkey._runtimes.extension.ninja import read_steps
from graphkey._runtimes.extension.notes import Notes
from graphkey._runtimes.extension.places import Places
from graphkey._runtimes.extension.plan import Command, commands_of
from graphkey._runtimes.extension.workshop import Workshop, workshop
from graphkey.plugin import (
    Cause,
    Conditions,
    Draft,
    Entry,
    IndexedJob,
    Key,
    Manifest,
    OwnError,
    Reason,
    Subject,
    Transient,
    UncacheableError,
    carry,
    cpu,
    differences,
    hex_digest,
)
from graphkey.plugin.code import c_library, python_abi, with_folders, without_folders

_BUILT = True  # in place of a value, so that a build that is not stored is not made again
_TOLD = {
    "sources": Reason("architecture", "a source changed"),
    "commands": Reason("options", "it is built with other flags or files"),
}


class NinjaJob(IndexedJob[object]):
    revision = 2  # an entry of revision 1 may hold the object of another source
    write_down = carry

    def __init__(self, run_ninja_in: Callable[[Path], None], folder: str, file: str) -> None:
        """`run_ninja_in` is the runtime's own call, for the `build.ninja` in another folder."""
        self._run_ninja_in, self._places = run_ninja_in, Places(folder)
        self._commands = commands_of(read_steps(folder, file), self._places)
        self._machine = Machine(self._commands, self._places)
        self.subject = Subject(Path(self._commands[-1].output).stem, "extension")

    def cheap_key(self) -> Key:
        keyed = [each.keyed for each in self._commands]
        is_native = any(word.endswith("=native") for words in keyed for word in words)
        target = cpu() if is_native else {"system": platform.machine()}
        target = target | python_abi() | c_library()
        self._sources = self._sources_on(self._machine)
        components = {
            "commands": hex_digest(ascii(keyed).encode()),
            "sources": self._sources,
            **{f"target {name}": text for name, text in target.items()},
        }
        return Key(components, {"name": self.subject.name})

    def why_not(self, old: Conditions) -> Reason | None:
        return conditions.why_not(old, self._machine)

    def build(self, draft: Draft) -> tuple[object, Conditions]:
        since = time.time_ns()
        machine = Machine(self._commands, self._places)  # what the look-up saw may be long ago
        if not machine.can_build:
            raise UncacheableError(
                "it has no entry, and this machine has no compiler for it", Cause.TOOLCHAIN
            )
        found = conditions.of_compiles(machine)
        stamps = {each: machine.stamp(each) for each in machine.compiles}

        with workshop(self._places.build, self._commands) as shop:
            draft.plain_seconds = self._make(shop, stamps)
            outputs = {path: _output(made) for path, made in shop.made.items()}
            deliver(outputs, self._places.build)
            draft.value = _BUILT
            own = [str(path) for path in shop.made.values()]
            found |= conditions.of_links(machine, self._linked(machine, shop), own)
            objects = {c.output: [stamps[c], digest_of(str(shop.made[c.output]))] for c in stamps}

        self._check_nothing_changed(found, since)
        Notes(self._places.build).note_objects(objects)
        for at, output in enumerate(outputs.values()):
            (draft.folder / str(at)).write_bytes(without_folders(output.data, self._places.folders))
        draft.details["modes"] = [output.is_executable for output in outputs.values()]
        draft.details["lengths"] = [len(os.fsencode(each or "")) for each in self._places.folders]
        return _BUILT, found

    def load(self, entry: Entry) -> object:
        details, outputs = entry.manifest.details, {}
        for at, command in enumerate(self._commands):
            data = with_folders(entry.read(str(at)), self._places.folders, details["lengths"])
            outputs[command.output] = Output(data, details["modes"][at])
        deliver(outputs, self._places.build)
        return _BUILT

    def differences(self, old: Manifest, key: Key) -> list[Reason]:
        before, now = old.key, key.components
        found = [reason for name, reason in _TOLD.items() if before.get(name) != now[name]]
        rest = ({n: text for n, text in each.items() if n not in _TOLD} for each in (before, now))
        return found + differences(*rest)

    def _sources_on(self, machine: Machine) -> str:
        inputs = [path for each in self._commands for path in each.inputs]
        digests = [machine.digest(path) for path in inputs if path not in machine.outputs]
        return hex_digest(ascii(digests).encode())

    def _make(self, shop: Workshop, stamps: dict[Command, str]) -> float:
        """Compiles only what an edit affects. Returns the seconds that ninja took."""
        notes = Notes(self._places.build)

        def is_reused(command: Command) -> bool:
            with contextlib.suppress(OSError):
                copy = shutil.copyfile(command.output, shop.made[command.output])
                return notes.of_object(command.output) == [stamps[command], digest_of(str(copy))]
            return False

        shop.write_plan([c for c in self._commands if not (c.is_a_compile and is_reused(c))])
        began = time.perf_counter()
        try:
            self._run_ninja_in(shop.folder)
        except Exception as error:
            raise OwnError(error) from None
        return time.perf_counter() - began

    def _linked(self, machine: Machine, shop: Workshop) -> list[Linked]:
        def ask(command: Command) -> Linked:
            listing = shop.made[command.output].with_name("read")
            told = machine.drivers[command].link
            return link_again(shop.words(command), told, self._places.build, listing)

        return list(side_by_side(ask, machine.links).values())

    def _check_nothing_changed(self, found: Conditions, since: int) -> None:
        """The times show a change that was taken back, and the conditions one within a tick."""
        machine = Machine(self._commands, self._places)
        for path in conditions.files_of(found, machine):
            if not os.path.exists(path) or os.stat(path).st_ctime_ns > since:
                raise Transient("source changed", f"{Path(path).name} changed during the build")
        if self._sources_on(machine) != self._sources or conditions.why_not(found, machine):
            raise Transient("source changed", "what it reads changed during the build")


def _output(path: Path) -> Output:
    return Output(path.read_bytes(), bool(path.stat().st_mode & 0o111))
