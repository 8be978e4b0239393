"""One build as this machine sees it now. Each answer is worked out once, when first needed."""

import functools
import re
from collections.abc import Callable
from typing import TypeVar

from blake3 import blake3

from graphkey._runtimes.extension.driver import Driver, driver_of
from graphkey._runtimes.extension.places import Installed, Places
from graphkey._runtimes.extension.plan import Command
from graphkey._runtimes.extension.preprocessing import Preprocessed, preprocess
from graphkey.plugin import GraphkeyError, file_digest, hex_digest, spare, usable_cores
from graphkey.plugin.code import of_steady_files

T = TypeVar("T")
_LIBRARY = re.compile(r"\.(a|so[.\d]*)$")


def digest_of(path: str) -> str | None:
    """None if there is no such file."""
    try:
        if _LIBRARY.search(path):
            return file_digest(path)[:32]
        with open(path, "rb", buffering=0) as file:
            return blake3(file.read()).hexdigest(16)
    except (OSError, GraphkeyError):
        return None


class Machine:
    def __init__(self, commands: list[Command], places: Places) -> None:
        self.commands, self.places = commands, places
        self.compiles = [each for each in commands if each.is_a_compile]
        self.links = [each for each in commands if not each.is_a_compile]
        self.outputs = [each.output for each in commands]
        self._digests: dict[str, str | None] = {}

    @functools.cached_property
    def drivers(self) -> dict[Command, Driver]:
        """Of the commands whose compiler is here."""
        asked = side_by_side(lambda c: driver_of(c, self.places, self.outputs), self.commands)
        return {command: driver for command, driver in asked.items() if driver}

    @property
    def can_build(self) -> bool:
        return len(self.drivers) == len(self.commands)

    @property
    def identities(self) -> list[str | None]:
        drivers = map(self.drivers.get, self.commands)
        return [driver.identity if driver else None for driver in drivers]

    @functools.cached_property
    def installed(self) -> Installed:
        return Installed(home for driver in self.drivers.values() for home in driver.homes)

    @functools.cached_property
    def preprocessed(self) -> dict[Command, list[Preprocessed]]:
        """nvcc reads a source once for the host, and once for each kind of card."""

        def passes(command: Command) -> list[Preprocessed]:
            commands = self.drivers[command].preprocessors
            return [preprocess(words, command.inputs[0], self.places) for words in commands]

        return side_by_side(passes, self.compiles)

    @property
    def preprocessed_digest(self) -> str:
        digests = [each.digest for passes in self.preprocessed.values() for each in passes]
        return hex_digest(ascii(digests).encode())

    def stamp(self, command: Command) -> str:
        """All that a compile's object follows from."""
        passes = self.preprocessed[command]
        read = sorted({path for each in passes for path in each.read})
        files = [(path, self.digest(path)) for path in read]
        outputs = [each.digest for each in passes]
        parts = command.arguments, self.places.build, self.drivers[command].identity, outputs, files
        return hex_digest(ascii(parts).encode())

    def digest(self, path: str) -> str | None:
        if path not in self._digests:
            self._digests[path] = digest_of(path)
        return self._digests[path]

    def hash_together(self, paths: list[str]) -> None:
        """Thousands of headers and a few large libraries, which seldom change."""
        self._digests = of_steady_files("headers", paths, digest_of) | self._digests


def side_by_side(work: Callable[[Command], T], commands: list[Command]) -> dict[Command, T]:
    """For work that waits for a child process."""
    results: dict[Command, T] = {}
    failures: list[Exception] = []
    waiting = iter(commands)

    def drain() -> None:
        for command in waiting:
            try:
                results[command] = work(command)
            except Exception as error:
                failures.append(error)

    helpers = [spare(drain, "graphkey-ask") for _ in range(min(usable_cores(), len(commands)) - 1)]
    try:
        drain()
    finally:
        list(waiting)  # so that an interrupted start begins no more
    for helper in filter(None, helpers):
        helper.join()
    if failures:
        raise failures[0]
    return {command: results[command] for command in commands}
