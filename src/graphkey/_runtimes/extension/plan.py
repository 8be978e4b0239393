"""What a ninja build is going to do, with this machine's folders told apart from the rest."""

import os
import re
import shutil
from collections.abc import Iterator

from graphkey._runtimes.extension import flags
from graphkey._runtimes.extension.ninja import Step
from graphkey.plugin import UncacheableError
from graphkey.plugin.code import toolchain

_LAUNCHERS = ("ccache", "sccache")
_NOT_COMPILERS = re.compile(r"ld|cp|python.*|hipcc|icp?x")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_UNSEEN_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "DEPENDENCIES_OUTPUT")


class Places:
    """The folders that a build names, by number. A file is written `NUMBER/rest`."""

    def __init__(self, build: str) -> None:
        self.folders: list[str | None] = [build]
        self.named = 1  # how many of them the commands name

    def add(self, folder: str) -> str:
        folder = self.absolute(folder).rstrip(os.sep) or os.sep
        if folder not in self.folders:
            self.folders.append(folder)
        return str(self.folders.index(folder))

    def absolute(self, path: str) -> str:
        return os.path.join(str(self.folders[0]), path)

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


class Command:
    """A compile of one source, or a link. `keyed` is its text with no folder in it."""

    def __init__(self, step: Step, places: Places) -> None:
        words = step.words[os.path.basename(step.words[0]) in _LAUNCHERS :]
        self.program, self._places = words[0], places
        if _NOT_COMPILERS.fullmatch(name := os.path.basename(self.program)):
            raise UncacheableError(
                f"a step runs `{name}`, of which graphkey cannot tell what it reads"
            )
        self.output, self.inputs = (
            places.absolute(step.output),
            [*map(places.absolute, step.inputs)],
        )
        self.is_a_compile, self.is_nvcc = "-c" in words, "nvcc" in name
        self.host = os.environ.get("NVCC_CCBIN", "gcc")
        self.search: list[str] = []  # the folders in which it looks for headers or for libraries
        self.libraries: list[str] = []
        self.names_folders = False  # whether the result may depend on where a folder is
        self.arguments: list[str] = []  # without those that say where to write
        self.keyed = ["nvcc" if self.is_nvcc else "compiler"]
        for flag, value, given in _parsed(words[1:]):
            if flag not in ("-o", *flags.FOR_NINJA):
                self.arguments += given
                self.keyed += self._keyed(flag, value)
        self.keyed.append(self._file(self.output))
        for variable in _INCLUDE_VARIABLES if self.is_a_compile else ("LIBRARY_PATH",):
            self.search += filter(None, os.environ.get(variable, "").split(os.pathsep))
        self.search = [*map(places.absolute, self.search)]

    def toolchain(self) -> str | None:
        if not self.is_nvcc:
            is_c = self.is_a_compile and self.inputs[0].endswith(".c")
            return toolchain(self.program, language="c" if is_c else "c++")
        host = os.path.join(self.host, "gcc") if os.path.isdir(self.host) else self.host
        parts = toolchain(self.program, language="cu"), toolchain(host)
        return " ".join(map(str, parts)) if all(parts) else None

    def _keyed(self, flag: str, value: str) -> Iterator[str]:
        if flag in ("-I", "-isystem", "-iquote", "-idirafter", "-L"):
            self.search.append(value)
            yield f"{flag} {self._places.add(value)}"
        elif flag == "-include":
            yield f"{flag} {self._file(value) if os.path.isabs(value) else value}"
        elif flag in ("-ccbin", "--compiler-bindir"):
            self.host = value
        elif flag == "-l":
            self.libraries.append(value)
            yield flag + value
        elif flag in ("-Xcompiler", "--compiler-options"):
            for inner, its_value, _ in _parsed(re.split("[ ,]+", value.strip("'\" "))):
                yield from (f"{flag} {each}" for each in self._keyed(inner, its_value))
        elif flag == "-Xlinker" or flag.startswith("-Wl,"):
            yield self._for_the_linker(value.split(",") if value else flag.split(",")[1:])
        elif not flag.startswith(("-", "@")):
            is_shared = re.search(r"\.so\b", flag)  # one with no name of its own is loaded by path
            self.names_folders |= bool(is_shared)
            yield flag if is_shared else self._file(flag)
        elif flags.SAFE.fullmatch(
            whole := f"{flag}={value}" if flag in flags.WITH_A_VALUE else flag + value
        ):
            self.names_folders |= os.sep in whole
            yield whole
        else:
            raise UncacheableError(f"the flag {whole[:60]} may use files that graphkey cannot see")

    def _for_the_linker(self, parts: list[str]) -> str:
        for before, part in zip(["", *parts], parts, strict=False):
            if before not in ("-rpath", "-soname") and not flags.SAFE_FOR_THE_LINKER.fullmatch(
                part
            ):
                raise UncacheableError(f"the linker's flag {part[:60]} may use files of its own")
            self.names_folders |= os.sep in part
        return f"-Wl,{','.join(parts)}"

    def _file(self, path: str) -> str:
        folder, name = os.path.split(self._places.absolute(path))
        return f"{self._places.add(folder)}{os.sep}{name}"


def commands_of(steps: list[Step], places: Places) -> list[Command]:
    if unseen := next(filter(os.environ.get, _UNSEEN_VARIABLES), None):
        raise UncacheableError(f"{unseen} adds to the commands")
    commands = [Command(step, places) for step in steps]
    places.named = len(places.folders)
    # A compiler outside the system's folders has its own headers and libraries beside it.
    for each in commands:
        for program in (each.program, each.host)[: 1 + each.is_nvcc]:
            path = shutil.which(program)
            home = path and os.path.dirname(os.path.dirname(os.path.realpath(path)))
            places.folders.append(None if home in ("/", "/usr") or home in places.folders else home)
    for each in commands:
        for folder in each.search:
            places.add(folder)
    return commands


def _parsed(words: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each flag or file, its value, and the words that they were."""
    rest = iter(words)
    for word in rest:
        flag, _, value = word.partition("=")
        if word in flags.WITH_A_VALUE or word in flags.WITH_A_WORD:
            yield word, (value := next(rest, "")), [word, value]
        elif flag in flags.WITH_A_VALUE:
            yield flag, value, [word]
        elif word != "-lineinfo" and word.startswith(flags.WITH_A_WORD):
            flag = next(filter(word.startswith, flags.WITH_A_WORD))
            yield flag, word.removeprefix(flag), [word]
        else:
            yield word, "", [word]
