"""Takes the builder's folders out of native code, and puts the reader's in. No byte moves."""

import os
from collections.abc import Iterable, Sequence

_NOWHERE = "/dev/null/"
_SHORTEST = len(_NOWHERE) + 3  # a shorter one might be code, and tells nothing


def without_folders(data: bytes, folders: Iterable[str | None]) -> bytes:
    """Each becomes a numbered one of the same length, which does not exist."""
    numbered = [(at, os.fsencode(each)) for at, each in enumerate(folders) if each]
    for at, folder in sorted(numbered, key=lambda pair: -len(pair[1])):
        if len(folder) >= _SHORTEST:
            data = data.replace(folder, _blank(at, len(folder)))
    return data


def with_folders(data: bytes, folders: Sequence[str | None], lengths: Sequence[int]) -> bytes:
    """`lengths` are those of the builder's. A folder that is longer than that stays blank."""
    for at, (folder, length) in enumerate(zip(folders, lengths, strict=True)):
        if folder and length >= max(_SHORTEST, len(own := os.fsencode(folder))):
            data = data.replace(_blank(at, length), own.rjust(length, b"/"))
    return data


def _blank(number: int, length: int) -> bytes:
    return f"{_NOWHERE}{number:03x}".encode().ljust(length, b"/")
