"""Asks the compiler and the linker which files a command reads, and looks through those."""

import os
import re
import subprocess
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from graphkey._runtimes.extension.plan import Command
from graphkey._support import Unsavable, one_line
from graphkey.plugin import UncacheableError

_COMMENT_OR_TEXT = re.compile(rb"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//.*|/\*[\s\S]*?\*/""")
_CHANGEABLE = re.compile(rb"\b__(?:DATE|TIME|TIMESTAMP)__\b|\.incbin\b|\.include\s+\\\"")
_OWN_PLACE = re.compile(rb"__(?:BASE_)?FILE__|__builtin_FILE|source_location")
_PROBE = re.compile(rb"""(?:include|INCLUDE)\w*\s*\(\s*([<"])([^>"\n]+)""")
_QUOTED = re.compile(rb'include(?:_next)?[ \t]*"([^"\n]+)"')
_INSTALLED = ("/usr/", sysconfig.get_path("include") + os.sep)
_SECONDS = 600


class Text(NamedTuple):
    """What a build's sources and headers say."""

    probed: list[str]  # the names that `__has_include` asks about
    beside: list[str]  # where a header in quotes would have been found first
    names_folders: bool


def files_read(command: Command, folder: str, listing: Path) -> list[str]:
    """For a link, this links once more."""
    if command.is_a_compile:
        added = ["-M", "-MF", str(listing)]
    else:
        linker = "-Xlinker=" if command.is_nvcc else "-Wl,"
        added = [f"{linker}--dependency-file={listing}", "-o", f"{listing}.out"]
    words = [command.program, *(word for word in command.arguments if word != "-c"), *added]
    done = subprocess.run(
        words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
    )
    if done.returncode:
        cause = one_line(RuntimeError(os.fsdecode(done.stderr)), 200)
        raise UncacheableError(f"its compiler does not tell which files it reads: {cause}")
    rule = os.fsdecode(listing.read_bytes()).partition("\n\n")[0]
    listed = re.split(r":\s", rule, maxsplit=1)[1].replace("\\\n", "\n")
    if command.is_a_compile:
        paths = re.findall(r"(?:\\ |\S)+", listed)
        paths = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", path) for path in paths]
    else:  # the linker writes one to a line, and escapes nothing
        paths = [line.strip() for line in listed.splitlines() if line.strip()]
    whole = [os.path.join(folder, path) for path in dict.fromkeys(paths)]
    # A link names the temporary files that its driver made, too.
    return whole if command.is_a_compile else list(filter(os.path.exists, whole))


def look_through(headers: Collection[str], folders: list[str], flags: list[str]) -> Text:
    """Raises Unsavable if the result depends on when it is built, or on an unlisted file."""
    probed, beside, names_folders = set[str](), set[str](), False
    names = {os.path.basename(path) for path in headers}
    _check_unchanging("its command", os.fsencode(" ".join(flags)))
    for path in headers:
        data, home = Path(path).read_bytes(), os.path.dirname(path)
        if os.path.exists(f"{path}.gch"):
            raise Unsavable(f"{os.path.basename(path)} is precompiled, and may be stale", None)
        if any(word in data for word in (b"__DATE", b"__TIME", b".inc")):
            _check_unchanging(os.path.basename(path), _COMMENT_OR_TEXT.sub(rb"\1", data))
        for mark, name in _PROBE.findall(data) if b"_include" in data.lower() else ():
            probed.add(name := os.fsdecode(name))
            beside.update([os.path.join(home, name)] if mark == b'"' else [])
        quoted = map(os.fsdecode, _QUOTED.findall(data))
        beside.update(os.path.join(home, n) for n in quoted if os.path.basename(n) in names)
        # An installed library uses its own file's name only in messages.
        is_installed = "-packages/" in path or path.startswith(_INSTALLED)
        names_folders |= not is_installed and bool(_OWN_PLACE.search(data))
        names_folders |= not is_installed and any(os.fsencode(f) in data for f in folders)
    return Text(sorted(probed), sorted(beside), names_folders)


def default_folders(command: Command) -> Iterator[str]:
    """Those in which it looks without being told to, whether or not they exist."""
    program = command.host if command.is_nvcc else command.program
    language = "c" if command.inputs[0].endswith(".c") else "c++"
    asking = (
        ["-E", "-v", "-x", language, os.devnull] if command.is_a_compile else ["-print-search-dirs"]
    )
    done = subprocess.run(
        [program, *asking], env=os.environ | {"LC_ALL": "C"}, capture_output=True, timeout=_SECONDS
    )
    said = os.fsdecode(done.stderr + done.stdout)
    yield from re.findall(r'(?m)^ignoring nonexistent directory "(.*)"$', said)
    yield from re.findall(
        r"(?m)^ (/.*)$", said.partition("search starts here")[2].partition("End of")[0]
    )
    for listed in re.findall(r"(?m)^libraries: =(.*)$", said):
        yield from (each.rstrip(os.sep) for each in [*listed.split(os.pathsep), "/usr/local/lib"])


def _check_unchanging(name: str, code: bytes) -> None:
    if found := _CHANGEABLE.search(code):
        raise Unsavable(f"{name} uses {found[0].decode().split()[0]}", None)
