"""Puts a build's files into its folder, and leaves that true for a ninja without graphkey."""

import os
from pathlib import Path
from typing import NamedTuple

from graphkey.plugin import whole_file


class Output(NamedTuple):
    data: bytes
    is_executable: bool


def deliver(outputs: dict[str, Output], build: str) -> None:
    """A file that is right already is left alone, with its time."""
    changed = {path: output for path, output in outputs.items() if not _holds(path, output.data)}
    # First, so that no kill leaves a file that the log takes for another command's.
    for folder in {build, *map(os.path.dirname, changed)} if changed else ():
        _strike_from_log(Path(folder), set(changed))
    for path, output in changed.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = 0o777 if output.is_executable else 0o666
        with whole_file(Path(path), mode=mode, sync=False) as file:
            file.write(output.data)


def _holds(path: str, data: bytes) -> bool:
    return os.path.isfile(path) and Path(path).read_bytes() == data


def _strike_from_log(folder: Path, paths: set[str]) -> None:
    """Ninja builds again what its log does not list. The fourth field of a line is its file."""
    if not (log := folder / ".ninja_log").exists():
        return
    struck = {os.path.realpath(path) for path in paths}

    def is_kept(line: bytes) -> bool:
        named = [os.fsdecode(field) for field in line.split(b"\t")[3:4]]
        return struck.isdisjoint(os.path.realpath(folder / name) for name in named)

    lines = log.read_bytes().splitlines(keepends=True)
    with whole_file(log, sync=False) as file:
        file.writelines(line for line in lines if is_kept(line))
