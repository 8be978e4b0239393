"""The identity of a C, C++ or CUDA compiler, by the content of the programs that it runs."""

import functools
import os
import shlex
import shutil
import subprocess

from graphkey._base.blob import Stamp
from graphkey._base.digest import hex_digest
from graphkey._base.errors import Cause, GraphkeyError, UncacheableError, one_line
from graphkey._identity.installed import program_file_digest

# GCC and Clang print the commands that they would run, with all that a wrapper has added. With
# `-save-temps` the files between those have fixed names.
_DRY_RUN = ("-###", "-save-temps", "-shared", "-o", "probe", "-x")
# The programs themselves read these, so no command shows them.
_VARIABLES = """CPATH CPLUS_INCLUDE_PATH C_INCLUDE_PATH CL _CL_ INCLUDE LD_RUN_PATH LIB LINK SDKROOT
    SOURCE_DATE_EPOCH""".split()
_READ_BY_NVCC = ("NVCC_", "PTXAS_", "CUDAFE_", "NVVM_", "NVLINK_", "OCG_")
_BESIDE_NVCC = "nvcc nvcc.profile cudafe++ ptxas fatbinary nvlink".split()
_IN_NVVM = ("nvvm/bin/cicc", "nvvm/libdevice/libdevice.10.bc")
_SECONDS = 30


def toolchain(*commands: str, language: str = "c++") -> str | None:
    """Of the first of these compilers that is present. None on a machine that has none.

    The language is `c` or `c++`, or `cu` for nvcc.
    """
    for path in filter(None, map(shutil.which, commands)):
        try:
            stamp, identify = Stamp.of(os.stat(path)), _of_nvcc if language == "cu" else _identity
            return identify(os.path.abspath(path), language, stamp, _environment())
        except (OSError, subprocess.SubprocessError, GraphkeyError) as error:
            raise UncacheableError(
                f"{path} cannot be identified: {one_line(error)}", Cause.TOOLCHAIN
            ) from None
    return None


def _environment() -> frozenset[tuple[str, str]]:
    """A wrapper may read any variable, so it is asked again if one changes."""
    return frozenset(os.environ.items())


@functools.lru_cache(maxsize=8)
def _identity(path: str, language: str, stamp: Stamp, environment: object) -> str:
    lines = said(path, *_DRY_RUN, language, os.devnull)
    commands = commands_in(lines)
    programs = [path, *(words[0] for words in commands), "as", "ld"]
    found = [program_digest(program) for program in programs]
    # Another kind of compiler answers with its version, or with an error that has it.
    home = os.path.dirname(os.path.dirname(os.path.realpath(path))).rstrip(os.sep)
    arguments = [_word(word).replace(home, "") for words in commands for word in words[1:]] or lines
    variables = [os.environ.get(name) for name in _VARIABLES]
    return hex_digest(ascii((found, arguments, variables)).encode())


@functools.lru_cache(maxsize=4)
def _of_nvcc(path: str, language: str, stamp: Stamp, environment: object) -> str:
    """It is a driver for the programs in its toolkit, and for a host compiler."""
    lines = said(path, "--dryrun", "-c", "-x", language, os.devnull)
    told = dict(line[3:].strip().partition("=")[::2] for line in lines if line.startswith("#$ "))
    if "_HERE_" not in told:
        raise UncacheableError("it does not answer as nvcc does", Cause.TOOLCHAIN)
    inner, top = (os.path.join(told["_HERE_"], part) for part in ("", os.pardir))
    files = [path, *(inner + name for name in _BESIDE_NVCC), *(f"{top}/{n}" for n in _IN_NVVM)]
    found = [os.path.isfile(file) and _word(file) for file in files]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_READ_BY_NVCC))
    flags = [
        word for line in lines for word in line.split() if word[0] == "-" and os.sep not in word
    ]
    return hex_digest(ascii((found, flags, variables)).encode())


def commands_in(lines: list[str]) -> list[list[str]]:
    """Those that GCC or Clang says it would run."""
    told = [line for line in lines if line.startswith(" ") and "in-process" not in line]
    return list(filter(None, map(shlex.split, told)))


def said(*command: str, folder: str = os.sep) -> list[str]:
    """The lines that it prints, whether or not it succeeds."""
    done = subprocess.run(
        command,
        env=os.environ | {"LC_ALL": "C"},
        cwd=os.path.abspath(folder),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_SECONDS,
    )
    return os.fsdecode(done.stderr + done.stdout).splitlines()


def program_digest(program: str) -> str | None:
    """None if there is no such program."""
    path = shutil.which(program)
    return path and _digest(path, Stamp.of(os.stat(path)))


@functools.lru_cache(maxsize=32)
def _digest(path: str, stamp: Stamp) -> str:
    return program_file_digest(path)


def _word(word: str) -> str:
    """A file that a wrapper adds, as by `-include`, counts by its content."""
    if os.path.isabs(word) and os.path.isfile(word):
        return _digest(word, Stamp.of(os.stat(word)))
    return word
