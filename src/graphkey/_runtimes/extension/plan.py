"""What a ninja build is going to do, with this machine's folders told apart from the rest."""

import os
import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from graphkey._runtimes.extension import flags
from graphkey._runtimes.extension.ninja import Step
from graphkey._runtimes.extension.places import Places
from graphkey.plugin import Cause, UncacheableError

_LAUNCHERS = ("ccache", "sccache")
_FOR_A_FOLDER = ("-I", "-isystem", "-iquote", "-idirafter", "-L")
_FOR_THE_HOST_COMPILER = ("-ccbin", "--compiler-bindir")
_PASSED_TO_THE_HOST = ("-Xcompiler", "--compiler-options")
_PASSED_TO_THE_LINKER = ("-Xlinker", "--linker-options")
_NOT_COMPILERS = re.compile(r"ld|cp|python.*|hipcc|icp?x")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu")
_SHARED_LIBRARY = re.compile(r"\.so\b")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_UNSEEN_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "DEPENDENCIES_OUTPUT")


class Argument(NamedTuple):
    flag: str  # or a file
    value: str
    words: list[str]  # as the command has them


class Command:
    """A compile of one source, or a link. `keyed` is its text with no folder in it."""

    def __init__(self, step: Step, places: Places) -> None:
        self._places = places
        has_launcher = os.path.basename(step.words[0]) in _LAUNCHERS
        self.launcher = step.words[:1] if has_launcher else []
        self.program, *words = step.words[len(self.launcher) :]
        self.output = places.absolute(step.output)
        self.inputs = [places.absolute(path) for path in step.inputs]
        self.is_a_compile = "-c" in words
        self.is_nvcc = "nvcc" in os.path.basename(self.program)
        self._check_is_understood()

        self.host = os.environ.get("NVCC_CCBIN", "gcc")  # nvcc's compiler, or its folder
        self.names_folders = False  # whether the result may depend on where a folder is
        self.arguments: list[str] = []  # without those that say where to write
        self.keyed = ["nvcc" if self.is_nvcc else "compiler"]
        for argument in _parsed(words):
            if argument.flag not in ("-o", *flags.FOR_NINJA):
                self.arguments += argument.words
                self.keyed += self._keyed(argument.flag, argument.value)
        self.keyed.append(self._file(self.output))

    @property
    def compilers(self) -> list[str | None]:
        """The path of its program, and of nvcc's host compiler. None for one that is absent."""
        host = os.path.join(self.host, "gcc") if os.path.isdir(self.host) else self.host
        named = [self.program, host] if self.is_nvcc else [self.program]
        return [shutil.which(self._places.absolute(n) if os.sep in n else n) for n in named]

    def _check_is_understood(self) -> None:
        if _NOT_COMPILERS.fullmatch(name := os.path.basename(self.program)):
            raise UncacheableError(
                f"a step runs `{name}`, and there is no telling what that reads", Cause.TOOLCHAIN
            )
        if self.is_a_compile and not (len(self.inputs) == 1 and self.inputs[0].endswith(_SOURCES)):
            raise UncacheableError(
                "a step compiles something other than one C, C++ or CUDA file", Cause.TOOLCHAIN
            )

    def _keyed(self, flag: str, value: str) -> list[str]:
        if flag in _FOR_A_FOLDER:
            return [f"{flag} {self._places.add(value)}"]
        if flag == "-include":
            header = self._file(value) if os.path.isabs(value) else value
            return [f"{flag} {header}"]
        if flag in _FOR_THE_HOST_COMPILER:
            self.host = value
            return []
        if flag in _PASSED_TO_THE_HOST:
            return [f"{flag} {each}" for each in self._for_the_host(value)]
        if flag in _PASSED_TO_THE_LINKER:
            return [self._for_the_linker(value.split(","))]
        if flag.startswith("-Wl,"):
            return [self._for_the_linker(flag.split(",")[1:])]
        if flag == "-l":
            return [flag + value]
        if flag.startswith(("-", "@")):
            separator = "=" if flag in flags.WITH_A_VALUE else ""
            return [self._safe(flag + separator + value)]
        return [self._input(flag)]

    def _for_the_host(self, listed: str) -> Iterator[str]:
        words = re.split("[ ,]+", listed.strip("'\" "))
        for argument in _parsed(words):
            yield from self._keyed(argument.flag, argument.value)

    def _input(self, path: str) -> str:
        if not _SHARED_LIBRARY.search(path):
            return self._file(path)
        self.names_folders = True  # one with no name of its own is loaded by its path
        return path

    def _safe(self, flag: str) -> str:
        if not flags.SAFE.fullmatch(flag):
            raise UncacheableError(
                f"the flag {flag[:60]} may use files that graphkey cannot see", Cause.TOOLCHAIN
            )
        self.names_folders |= os.sep in flag
        return flag

    def _for_the_linker(self, parts: list[str]) -> str:
        for before, part in zip(["", *parts], parts, strict=False):
            is_a_value = before in ("-rpath", "-soname")
            if not (is_a_value or flags.SAFE_FOR_THE_LINKER.fullmatch(part)):
                raise UncacheableError(
                    f"the linker's flag {part[:60]} may use files of its own", Cause.TOOLCHAIN
                )
            self.names_folders |= os.sep in part
        return f"-Wl,{','.join(parts)}"

    def _file(self, path: str) -> str:
        folder, name = os.path.split(self._places.absolute(path))
        return f"{self._places.add(folder)}{os.sep}{name}"


def commands_of(steps: list[Step], places: Places) -> list[Command]:
    if unseen := next(filter(os.environ.get, _UNSEEN_VARIABLES), None):
        raise UncacheableError(f"{unseen} adds to the commands", Cause.TOOLCHAIN)
    commands = [Command(step, places) for step in steps]
    if not commands:
        raise UncacheableError("its ninja file builds nothing", Cause.TOOLCHAIN)
    libraries = {each.output for each in commands if not each.is_a_compile}
    if any(not libraries.isdisjoint(each.inputs) for each in commands):
        raise UncacheableError("it links one library that it builds into another", Cause.TOOLCHAIN)

    _add_unnamed_folders(commands, places)
    return commands


def _add_unnamed_folders(commands: list[Command], places: Places) -> None:
    """Those that a compiler searches though no command names them."""
    places.named = len(places.folders)
    for command in commands:
        for path in command.compilers:
            places.add_compilers(path and _installation_of(path))
    for variable in (*_INCLUDE_VARIABLES, "LIBRARY_PATH"):
        for folder in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            places.add(folder)


def _installation_of(compiler: str) -> str:
    programs = os.path.dirname(os.path.realpath(compiler))
    return os.path.dirname(programs)


def _parsed(words: list[str]) -> Iterator[Argument]:
    rest = iter(words)
    for word in rest:
        flag, _, value = word.partition("=")
        if word in flags.WITH_A_VALUE or word in flags.WITH_A_WORD:
            value = next(rest, "")
            yield Argument(word, value, [word, value])
        elif flag in flags.WITH_A_VALUE:
            yield Argument(flag, value, [word])
        elif word != "-lineinfo" and word.startswith(flags.WITH_A_WORD):
            flag = next(filter(word.startswith, flags.WITH_A_WORD))
            yield Argument(flag, word.removeprefix(flag), [word])
        else:
            yield Argument(word, "", [word])
