"""The folders that a build names, so that an entry can suit a machine that has them elsewhere."""

import os
import re
import sysconfig
from collections.abc import Iterable

from graphkey.plugin.code import is_installed

_SHARED_PREFIXES = ("/", "/usr")
# Not all of a prefix, as projects are kept in /usr/src, and beside a compiler in one's home.
_IN_A_PREFIX = r"(?:include|lib\w*|targets|\w+(?:-\w+)?-linux-\w+)/"
_OF_THE_SYSTEM = ("", "/usr", "/usr/local", r"/usr/local/cuda[-.\d]*")


class Places:
    """Each folder has a number, and a file is written `NUMBER/rest`. The build's own is 0."""

    def __init__(self, build: str) -> None:
        self.build = build
        self.folders: list[str | None] = [build]
        self.named = 1  # how many of them the commands name
        self._numbers: dict[tuple[str | None, ...], list[tuple[bytes, bytes]]] = {}

    def add(self, folder: str) -> str:
        folder = self.absolute(folder).rstrip(os.sep) or os.sep
        if folder not in self.folders:
            self.folders.append(folder)
        return str(self.folders.index(folder))

    def add_compilers(self, home: str | None) -> None:
        """One outside the system's folders has its own headers and libraries beside it."""
        is_its_own = home not in _SHARED_PREFIXES and home not in self.folders
        self.folders.append(home if is_its_own else None)

    def absolute(self, path: str) -> str:
        return os.path.join(self.build, path)

    def written(self, path: str) -> str:
        """One that is in none of them, as the system's headers are, stays as it is."""
        path = self.absolute(path)
        around = [each for each in self.folders if each and path.startswith(each + os.sep)]
        nearest = max(around, key=len, default=None)
        return f"{self.folders.index(nearest)}{path[len(nearest) :]}" if nearest else path

    def here(self, written: str) -> str | None:
        """None if it belongs to a compiler that this machine lacks."""
        number, _, rest = written.partition(os.sep)
        folder = self.folders[int(number)] if number else ""
        return None if folder is None else f"{folder}{os.sep}{rest}"

    def numbered(self, text: bytes) -> bytes:
        """With a number for each of the folders in it."""
        if (folders := tuple(self.folders)) not in self._numbers:
            self._numbers[folders] = _numbers_of(folders)
        for folder, number in self._numbers[folders]:
            if folder in text:
                text = number.join(re.split(re.escape(folder) + rb"(?![\w.-])", text))
        return text


def _numbers_of(folders: Iterable[str | None]) -> list[tuple[bytes, bytes]]:
    """Each spelling of each with its number, the longest first."""
    numbers = {
        os.fsencode(spelling): b"\0%d" % number
        for number, folder in enumerate(folders)
        if folder and folder != os.sep
        for spelling in (os.path.realpath(folder), folder)
    }
    return sorted(numbers.items(), key=lambda item: -len(item[0]))


class Installed:
    """Tells the files of the system, of Python, of packages and of compilers from a project's."""

    def __init__(self, compilers_homes: Iterable[str]) -> None:
        homes = filter(None, [*compilers_homes, os.environ.get("CUDA_HOME")])
        prefixes = [*_OF_THE_SYSTEM, *(re.escape(os.path.normpath(each)) for each in homes)]
        pythons = re.escape(sysconfig.get_path("include"))
        self._pattern = re.compile(f"(?:{'|'.join(prefixes)})/{_IN_A_PREFIX}|{pythons}/")

    def __contains__(self, path: str) -> bool:
        path = os.path.normpath(path) + os.sep
        return is_installed(path) or bool(self._pattern.match(path))
