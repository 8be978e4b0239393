"""Asks the preprocessor what a compile reads, which names it asks for, and where it looks."""

import codecs
import itertools
import os
import re
import subprocess
from typing import NamedTuple

from graphkey._runtimes.extension.places import Places
from graphkey.plugin import Cause, UncacheableError, Unsavable, hex_digest, one_line

_SECONDS = 600
_CLOCKS = ("__DATE__", "__TIME__", "__TIMESTAMP__")
_MARK = "graphkey met "
_ASKING = (
    *("-E", "-dI", "-v", "-w"),  # `-dI` keeps each `#include`, with its macros expanded
    *(flag for name in _CLOCKS for flag in (f"-U{name}", f'-D{name}="{_MARK}{name}"')),
)
_DIRECTIVE = re.compile(
    rb'\n#(?: \d+ "(?P<file>.*)" (?P<move>[12])'
    rb'|(?:include|include_next|import) (?P<mark>[<"])(?P<name>[^>"\n]+))'
)
_UNSEEN = re.compile(rb"\.(?:incbin\b|include\s*\\\")", re.IGNORECASE)  # the assembler reads these
_PASSED_OVER = re.compile(r'(?m)^ignoring (?:nonexistent|duplicate) directory "(.*)"$')


class Preprocessed(NamedTuple):
    digest: str  # of its output, with numbers for this machine's folders
    read: set[str]
    folders: list[str]  # where it looks for a name, whether or not they exist
    names: set[str]
    beside: set[str]  # where it looks for a name in quotes before it looks in those


def preprocess(words: list[str], source: str, places: Places) -> Preprocessed:
    """Raises Unsavable if the result depends on the time, or on a file that is not listed."""
    done = subprocess.run(
        [*words, *_ASKING],
        cwd=places.build,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_SECONDS,
    )
    told = os.fsdecode(done.stderr)
    _, has_list, rest = told.partition("search starts here")
    listed, _, complaint = rest.partition("End of search list.")
    if done.returncode or not has_list:
        cause = one_line(RuntimeError(complaint.strip() or told), 200)
        raise UncacheableError(
            f"its compiler does not tell which files it reads: {cause}", Cause.TOOLCHAIN
        )
    _check_unchanging(done.stdout, os.path.basename(source))

    folders = [*re.findall(r"(?m)^ (.*)$", listed), *_PASSED_OVER.findall(told)]
    folders = [os.path.join(places.absolute(each), "") for each in folders]
    digest = hex_digest(places.numbered(done.stdout))
    found = Preprocessed(digest, {source}, folders, set(), set())
    _follow(done.stdout, source, places, found)
    _add_forced(words, places, found)
    return found


def _follow(output: bytes, source: str, places: Places, found: Preprocessed) -> None:
    open_files = [source]
    for directive in _DIRECTIVE.finditer(output):
        if directive["name"]:
            name = os.fsdecode(directive["name"])
            if directive["mark"] == b'"' or os.path.isabs(name):
                found.beside.add(os.path.join(os.path.dirname(open_files[-1]), name))
            if not os.path.isabs(name):
                found.names.add(name)
        elif directive["move"] == b"1":
            path = places.absolute(os.fsdecode(codecs.escape_decode(directive["file"])[0]))
            open_files.append(path)
            if os.path.isfile(path):  # and not `<built-in>`
                found.read.add(path)
        elif len(open_files) > 1:
            open_files.pop()


def _add_forced(words: list[str], places: Places, found: Preprocessed) -> None:
    """A header that the command names is looked for in the working folder first."""
    for flag, name in itertools.pairwise(words):
        if flag == "-include":
            found.beside.add(places.absolute(name))
            found.names.update([] if os.path.isabs(name) else [name])


def _check_unchanging(output: bytes, name: str) -> None:
    if clock := re.search(_MARK.encode() + rb"(\w+)", output):
        raise Unsavable(f"{name} uses {clock[1].decode()}", None)
    if unseen := _UNSEEN.search(re.sub(rb'"\s*"', b"", output)):
        word = unseen[0].decode().split()[0].rstrip('\\"')
        raise Unsavable(f"{name} uses {word}", None)
