"""A private folder for each build, as the compiler of a killed one may still be writing."""

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from graphkey._runtimes.extension.plan import Command

_PREFIX = ".graphkey-build-"
_UNLOCKED_SECONDS = 10  # between making a folder and locking it


class Workshop:
    def __init__(self, folder: Path, build: str, commands: list[Command]) -> None:
        self.folder, self._build = folder, build
        # Each output keeps its name, which some compilers put into it.
        self.made = {
            each.output: folder / str(at) / os.path.basename(each.output)
            for at, each in enumerate(commands)
        }
        for path in self.made.values():
            path.parent.mkdir()

    def words(self, command: Command) -> list[str]:
        """The command without its output. It takes its objects from here."""
        paths = (self.made.get(os.path.join(self._build, word), word) for word in command.arguments)
        return [*command.launcher, command.program, *map(str, paths)]

    def write_plan(self, commands: list[Command]) -> None:
        """A file for ninja. The commands run in the build's own folder, as they would have."""
        lines, outputs = ["rule run", "  command = $line"], {each.output for each in commands}
        for command in commands:
            output = self.made[command.output]
            needed = [_escaped(self.made[path]) for path in command.inputs if path in outputs]
            words = [*self.words(command), "-o", str(output)]
            line = f"cd {shlex.quote(self._build)} && {shlex.join(words)}"
            lines.append(f"build {_escaped(output)}: run {' '.join(needed)}")
            lines.append(f"  line = {line.replace('$', '$$')}")
        (self.folder / "build.ninja").write_bytes(os.fsencode("\n".join(lines) + "\n"))


@contextlib.contextmanager
def workshop(build: str, commands: list[Command]) -> Iterator[Workshop]:
    """Inside the build's folder, so that a fault of the disk is one that ninja would meet too."""
    os.makedirs(build, exist_ok=True)
    _clear_abandoned(build)
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=build)
    try:
        with _locked(folder):
            yield Workshop(Path(folder), build, commands)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _clear_abandoned(build: str) -> None:
    for folder in Path(build).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(str(folder)) as is_ours:
            if is_ours and time.time() - folder.stat().st_mtime > _UNLOCKED_SECONDS:
                shutil.rmtree(folder)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[bool]:
    assert sys.platform == "linux"
    import fcntl

    descriptor, is_ours = os.open(folder, os.O_RDONLY), False
    try:
        with contextlib.suppress(OSError):  # it is taken, or the disk has no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)


def _escaped(path: Path) -> str:
    return re.sub("[$ :]", r"$\g<0>", str(path))
