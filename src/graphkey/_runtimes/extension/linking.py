"""Asks the linker which files it reads, and where it looks for them."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from graphkey.plugin import Cause, UncacheableError, one_line

_SECONDS = 600
_ATTEMPT = re.compile(r"(?mi)attempt to open (.*) (?:failed|succeeded)$")


class Linked(NamedTuple):
    read: set[str]
    folders: list[str]
    names: set[str]


def link_again(words: list[str], told: list[str], folder: str, listing: Path) -> Linked:
    """`words` are the command without its output, and `told` what that hands to the linker."""
    asking = ["-Xlinker", f"--dependency-file={listing}", "-Xlinker", "--verbose"]
    done = subprocess.run(
        [*words, *asking, "-o", f"{listing}.out"],
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_SECONDS,
    )
    if done.returncode:
        cause = one_line(RuntimeError(os.fsdecode(done.stderr)), 200)
        raise UncacheableError(
            f"its linker does not tell which files it reads: {cause}", Cause.TOOLCHAIN
        )
    # It names the temporary files that its driver made, too.
    named = (os.path.join(folder, path) for path in _prerequisites(listing))
    read = set(filter(os.path.isfile, named))

    attempts = _ATTEMPT.findall(os.fsdecode(done.stdout + done.stderr))
    tried = [os.path.split(path) for path in attempts if os.path.basename(path).startswith("lib")]
    folders = [*_values("-L", told), *(where for where, _ in tried)]
    folders = [os.path.join(folder, each, "") for each in folders]
    names = {name for _, name in tried}
    for library in _values("-l", told):
        names.update(
            [library[1:]] if library[0] == ":" else [f"lib{library}.{e}" for e in ("so", "a")]
        )
    return Linked(read, list(dict.fromkeys(folders)), names)


def _prerequisites(listing: Path) -> list[str]:
    """One to a line. GNU's linkers escape nothing, and LLVM's escapes a space."""
    rule = os.fsdecode(listing.read_bytes()).partition("\n\n")[0]
    lines = [line.removesuffix("\\").strip() for line in rule.splitlines()[1:]]
    return [*lines, *(re.sub(r"\\([ #])|\$(\$)", r"\1\2", line) for line in lines)]


def _values(flag: str, words: list[str]) -> list[str]:
    following = [*words[1:], ""]
    pairs = zip(words, following, strict=True)
    return [word.removeprefix(flag) or after for word, after in pairs if word.startswith(flag)]
