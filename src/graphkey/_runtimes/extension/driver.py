"""Asks a compiler what it would run for the real command, with all that its wrappers add."""

import os
import re
import shlex
import subprocess
from collections.abc import Collection
from typing import NamedTuple

from graphkey._runtimes.extension.places import Places
from graphkey._runtimes.extension.plan import Command
from graphkey.plugin import Cause, UncacheableError, file_digest, hex_digest, one_line
from graphkey.plugin.code import commands_in, program_digest, said, toolchain

# With `-save-temps` the files between its programs have fixed names. A dry run writes none.
_DRY_RUN = ("-###", "-save-temps", "-o", "graphkey-probe")
_OF_ONE_RUN = re.compile(r"[^\s=,\"]*tmpxft_[0-9a-f]+_")  # nvcc's temporary files
_SETS_A_VARIABLE = re.compile(r"\w+=")
_PREFIX = re.compile(r"(.*?)/(?:bin|lib|libexec)/")


class Driver(NamedTuple):
    identity: str
    preprocessors: list[list[str]]  # the commands that read a compile's source, without `-E`
    link: list[str]  # the linker's own arguments
    homes: list[str]  # where its programs are installed


def driver_of(command: Command, places: Places, outputs: Collection[str]) -> Driver | None:
    """None on a machine that lacks its compiler."""
    if not all(compilers := command.compilers):
        return None
    try:
        ask = _ask_nvcc if command.is_nvcc else _ask
        return ask(command, list(map(str, compilers)), places, outputs)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise UncacheableError(
            f"{command.program} cannot be asked: {one_line(error)}", Cause.TOOLCHAIN
        ) from None


def _ask(command: Command, compilers: list[str], places: Places, made: Collection[str]) -> Driver:
    # The objects need not be there yet, and Clang would miss them.
    arguments = [os.devnull if places.absolute(w) in made else w for w in command.arguments]
    start = [*filter(program_digest, command.launcher), command.program]
    runs = commands_in(said(*start, *arguments, *_DRY_RUN, folder=places.build))
    if not runs:
        raise UncacheableError(f"{command.program} does not say what it would run", Cause.TOOLCHAIN)
    programs = [words[0] for words in runs]
    if os.path.basename(programs[-1]) == "collect2":  # which looks for the linker by itself
        programs += said(*start, *arguments, "-print-prog-name=ld", folder=places.build)[-1:]
    own = _own_words(command, made)
    words = [_keyed(word, places, own) for run in runs for word in run[1:]]
    # The general identity has the variables that the programs read for themselves.
    general = toolchain(compilers[0], language="c")
    identity = _digest(general, [program_digest(each) for each in programs], words)
    preprocessor = [command.program, *(word for word in command.arguments if word != "-c")]
    return Driver(identity, [preprocessor], runs[-1], _homes(programs))


def _ask_nvcc(
    command: Command, compilers: list[str], places: Places, made: Collection[str]
) -> Driver:
    asked = command.program, *command.arguments, "--dryrun", "-o", "graphkey-probe"
    lines = [line[3:] for line in said(*asked, folder=places.build) if line.startswith("#$ ")]
    steps = [line for line in lines if not _SETS_A_VARIABLE.match(line)]
    runs = [shlex.split(_OF_ONE_RUN.sub("", line)) for line in steps]
    if not runs:
        raise UncacheableError(f"{command.program} does not say what it would run", Cause.TOOLCHAIN)
    toolkits = [line.removeprefix("TOP=") for line in lines if line.startswith("TOP=")]
    preprocessors = [_preprocessor(run) for run in runs if _reads_the_source(run, command, places)]
    hosts = list(dict.fromkeys(run[0] for run in preprocessors)) or [runs[-1][0]]
    own = _own_words(command, made)
    inside = (
        [[word.replace(toolkits[0], "") for word in run[1:]] for run in runs] if toolkits else runs
    )
    words = [_keyed(word, places, own) for run in inside for word in run]
    general = toolchain(compilers[0], language="cu"), [toolchain(host) for host in hosts]
    return Driver(
        _digest(general, words), preprocessors, runs[-1], toolkits + _homes(compilers[1:])
    )


def _reads_the_source(run: list[str], command: Command, places: Places) -> bool:
    is_the_hosts = "-E" in run or "-c" in run
    return is_the_hosts and command.inputs[0] in map(places.absolute, run)


def _preprocessor(run: list[str]) -> list[str]:
    at = run.index("-o")
    return [word for word in run[:at] + run[at + 2 :] if word not in ("-c", "-E")]


def _own_words(command: Command, made: Collection[str]) -> set[str]:
    """What the build itself names. GCC passes `-DNAME` on as two words."""
    definitions = (word.removeprefix("-D") for word in command.arguments)
    return {*command.arguments, *definitions, *command.inputs, *made}


def _keyed(word: str, places: Places, own: Collection[str]) -> object:
    """A file that the driver or a wrapper adds counts by its content."""
    first, *values = re.split("[=,@]", word)
    named = [first, *values] if os.path.isabs(first) else values
    paths = [] if word in own else [places.absolute(each) for each in named if each]
    files = [path for path in paths if path not in own and os.path.isfile(path)]
    return places.numbered(os.fsencode(word)), [file_digest(path) for path in files]


def _homes(programs: list[str]) -> list[str]:
    paths = [os.path.realpath(each) for each in programs if os.path.isabs(each)]
    return [found[1] for found in map(_PREFIX.match, paths) if found]


def _digest(*parts: object) -> str:
    return hex_digest(ascii(parts).encode())
