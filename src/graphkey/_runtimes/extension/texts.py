"""What only the text of a build's sources shows, as the preprocessor leaves no trace of it."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from graphkey._runtimes.extension.places import Installed
from graphkey.plugin import Unsavable

_COMMENT_OR_TEXT = re.compile(rb"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//.*|/\*[\s\S]*?\*/""")
_OWN_PLACE = re.compile(rb"__(?:BASE_)?FILE__|__builtin_FILE|source_location")
_EMBEDS = re.compile(rb"(?m)^\s*#\s*embed\b")
_DIRECTIVE = re.compile(rb"(?m)^[ \t]*#.*")
_PROBES = (b"__has_include", b"__has_include_next")
# A macro that only passes its argument on, as `#define HAS(x) __has_include(x)` does.
_PASSES_ON = re.compile(rb"\s*#\s*define\s+(\w+)\((\w+)\)[\s(]*(\w+)\s*\(\s*\2[\s)]*")
_ONLY_NAMED = re.compile(rb"(?:defined[\s(]*|#\s*(?:ifdef|ifndef|undef|define|endif)\s+)$")
_OPERAND = re.compile(rb"""\s*\(\s*(?P<mark>[<"])(?P<name>[^>"]+)[>"]\s*\)""")


class Probes(NamedTuple):
    """What `__has_include` may have been asked about."""

    names: set[str]
    beside: set[str]
    computed: list[str]  # the files in which a macro gives the name, so that it may be any


def probes_in(read: Collection[str], flags: list[str]) -> Probes:
    texts = {path: Path(path).read_bytes() for path in read}
    texts["its command"] = os.fsencode("\n".join(f"# {flag}" for flag in flags))
    for path, text in texts.items():
        if b"embed" in text and _EMBEDS.search(_code(text)):
            raise Unsavable(f"{os.path.basename(path)} uses #embed", None)

    found, words = Probes(set(), set(), []), list(_PROBES)
    for word in words:
        for path, line, use in _uses(word, texts):
            passing = _PASSES_ON.fullmatch(line)
            operand = _OPERAND.match(line, use.end())
            if passing and passing[3] == word:
                words += {passing[1]} - set(words)
            elif _ONLY_NAMED.search(line, 0, use.start()):
                continue
            elif operand is None or (operand["mark"] == b'"' and b"define " in line):
                found.computed.append(path)
            else:
                _add(found, os.fsdecode(operand["name"]), path, is_quoted=operand["mark"] == b'"')
    return found


def names_folders(
    read: Collection[str], flags: list[str], folders: list[str], installed: Installed
) -> bool:
    """Whether the code may depend on where it is built.

    An installed library uses the name of a file only in its messages.
    """
    own = [Path(path).read_bytes() for path in read if path not in installed]
    spelled = [os.fsencode(folder) for folder in folders]
    if any(folder in text for text in own for folder in spelled):
        return True
    return any(map(_OWN_PLACE.search, [*own, *map(os.fsencode, flags)]))


def _uses(word: bytes, texts: dict[str, bytes]) -> Iterator[tuple[str, bytes, re.Match[bytes]]]:
    whole_word = re.compile(rb"\b%s\b" % word)
    for path, text in texts.items():
        for line in _DIRECTIVE.findall(_code(text)) if word in text else ():
            for use in whole_word.finditer(line):
                yield path, line, use


def _add(found: Probes, name: str, asker: str, *, is_quoted: bool) -> None:
    if is_quoted or os.path.isabs(name):
        found.beside.add(os.path.join(os.path.dirname(asker), name))
    if not os.path.isabs(name):
        found.names.add(name)


def _code(text: bytes) -> bytes:
    return _COMMENT_OR_TEXT.sub(rb"\1", re.sub(rb"\\\r?\n", b"", text))
