"""One run of ninja as a job. It has no value: what it makes are the files in the build's folder."""

import contextlib
import functools
import json
import os
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphkey._runtimes.extension import conditions, reading
from graphkey._runtimes.extension.conditions import digest_of
from graphkey._runtimes.extension.ninja import read_steps
from graphkey._runtimes.extension.plan import Command, Places, commands_of
from graphkey._support import Transient, differences, hex_digest, usable_cores, whole_file
from graphkey._support.code import c_library, python_abi, with_folders, without_folders
from graphkey.plugin import (
    Conditions,
    Draft,
    Entry,
    IndexedJob,
    Key,
    Manifest,
    OwnError,
    Reason,
    Subject,
    UncacheableError,
    carry,
    cpu,
)

_NOTES = ".graphkey-objects"  # in the build's folder: what each object there was compiled from
_BUILT = True  # in place of a value, so that a build that is not stored is not made again


class NinjaJob(IndexedJob[object]):
    write_down = carry

    def __init__(self, run_ninja: Callable[[], None], folder: str, file: str) -> None:
        self._run_ninja, self._folder, self._places = run_ninja, folder, Places(folder)
        self._commands = commands_of(read_steps(folder, file), self._places)
        self._outputs = [each.output for each in self._commands]
        self._digest = functools.cache(digest_of)
        if not self._commands:
            raise UncacheableError("its ninja file builds nothing")
        self.subject = Subject(Path(self._outputs[-1]).stem, "extension")

    def cheap_key(self) -> Key:
        inputs = (path for each in self._commands for path in each.inputs)
        sources = [self._digest(path) for path in inputs if path not in self._outputs]
        keyed = [each.keyed for each in self._commands]
        is_native = any(word.endswith("=native") for words in keyed for word in words)
        target = (
            (cpu() if is_native else {"system": platform.machine()}) | python_abi() | c_library()
        )
        components = {
            "commands": hex_digest(ascii(keyed).encode()),
            "sources": hex_digest(ascii(sources).encode()),
            **{f"target {name}": text for name, text in target.items()},
        }
        return Key(components, {"name": self.subject.name})

    def why_not(self, old: Conditions) -> Reason | None:
        return conditions.why_not(old, self._commands, self._places, self._digest)

    def build(self, draft: Draft) -> tuple[object, Conditions]:
        compiles = [each for each in self._commands if each.is_a_compile]
        links = [each for each in self._commands if not each.is_a_compile]
        headers = self._files_read(compiles, draft.scratch)
        read = {path for listed in headers for path in listed}
        folders = [folder for folder in self._places.folders if folder]
        text = reading.look_through(read, folders, [w for each in compiles for w in each.keyed])
        stamps = {
            each.output: self._stamp(each, listed, text)
            for each, listed in zip(compiles, headers, strict=True)
        }

        self._remove_all_but(stamps)
        began, since = time.perf_counter(), time.time_ns()
        try:
            self._run_ninja()
        except Exception as error:
            raise OwnError(error) from None
        draft.value, draft.plain_seconds = _BUILT, time.perf_counter() - began

        linked = {path for listed in self._files_read(links, draft.scratch) for path in listed}
        linked -= set(self._outputs)
        changed = [path for path in read if digest_of(path) != self._digest(path)]
        changed += [path for path in read | linked if os.stat(path).st_ctime_ns > since]
        if changed:
            raise Transient(
                "source changed", f"{os.path.basename(changed[0])} changed during the build"
            )
        self._note(stamps)
        for at, path in enumerate(self._outputs):
            data = without_folders(Path(path).read_bytes(), self._places.folders)
            (draft.folder / str(at)).write_bytes(data)
        draft.details["modes"] = [os.stat(path).st_mode & 0o111 for path in self._outputs]
        draft.details["lengths"] = [len(os.fsencode(each or "")) for each in self._places.folders]
        return _BUILT, conditions.conditions_of(
            self._commands, self._places, read | linked, text, self._digest
        )

    def load(self, entry: Entry) -> object:
        details = entry.manifest.details
        for at, (path, mode) in enumerate(
            zip(map(Path, self._outputs), details["modes"], strict=True)
        ):
            data = Path(entry.file(str(at))).read_bytes()
            data = with_folders(data, self._places.folders, details["lengths"])
            if not path.is_file() or path.read_bytes() != data:
                path.parent.mkdir(parents=True, exist_ok=True)
                with whole_file(path, mode=0o777 if mode else 0o666, sync=False) as file:
                    file.write(data)
        return _BUILT

    def differences(self, old: Manifest, key: Key) -> list[Reason]:
        told = {
            "sources": Reason("architecture", "a source changed"),
            "commands": Reason("options", "it is built with other flags or files"),
        }
        rest = (
            {n: t for n, t in each.items() if n not in told} for each in (old.key, key.components)
        )
        found = [reason for n, reason in told.items() if old.key.get(n) != key.components[n]]
        return found + differences(*rest)

    def _files_read(self, commands: list[Command], scratch: Path) -> list[list[str]]:
        def ask(command: Command) -> list[str]:
            listing = scratch / f"{self._commands.index(command)}.d"
            return reading.files_read(command, self._folder, listing)

        if not all(each.toolchain() for each in commands):
            raise UncacheableError("it has no entry, and this machine has no compiler for it")
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(ask, commands))

    def _stamp(self, command: Command, read: list[str], text: reading.Text) -> str:
        """All that its object follows from."""
        folders = [*command.search, *reading.default_folders(command)]
        asked = [os.path.join(folder, name) for folder in folders for name in text.probed]
        found = list(filter(os.path.exists, [*asked, *text.beside]))
        files = [(path, self._digest(path)) for path in read]
        parts = command.arguments, command.toolchain(), cpu(), files, found
        return hex_digest(ascii(parts).encode())

    def _remove_all_but(self, stamps: dict[str, str]) -> None:
        """Ninja goes by times, and knows no system header. So it keeps only what is noted."""
        notes = {}
        with contextlib.suppress(OSError, ValueError):
            notes = json.loads(Path(self._folder, _NOTES).read_bytes())
        for path in self._outputs:
            if path not in stamps or notes.get(path) != [stamps[path], digest_of(path)]:
                Path(path).unlink(missing_ok=True)

    def _note(self, stamps: dict[str, str]) -> None:
        notes = {path: [stamp, digest_of(path)] for path, stamp in stamps.items()}
        with whole_file(Path(self._folder, _NOTES), sync=False) as file:
            file.write(json.dumps(notes).encode())
