"""An executable as bytes: for an entry, and for a program that saves one that was a hit."""

import os
import re
from typing import Any

_TELLS_NOTHING = re.compile(r".{0,3}|true|false|[\d.]+", re.IGNORECASE)
# On a CPU, an executable that was loaded is saved without its kernels. These are the bytes that
# each came from, by its id. Executables take no weak references, so each keeps its own item alive.
_loaded: dict[int, bytes] = {}


class _Origin:
    def __init__(self, executable: Any, data: bytes) -> None:
        self._id, self._loaded = id(executable), _loaded
        _loaded[self._id] = data

    def __del__(self) -> None:
        self._loaded.pop(self._id, None)


def remember(executable: Any, data: bytes) -> None:
    if executable.client.platform == "cpu":
        executable.keep_alive(_Origin(executable, data))


def serialize(original: Any, *arguments: Any, **named: Any) -> Any:
    """Stands in for a method whose last argument is the executable."""
    executable = [*arguments, *named.values()][-1]
    return _loaded.get(id(executable)) or original(*arguments, **named)


def free_texts(options: Any) -> list[bytes]:
    """The values of XLA's flags, which it saves with the code. The longest come first."""
    flags = (word.partition("=")[2] for word in os.environ.get("XLA_FLAGS", "").split())
    overrides = (value for _, value in options.env_option_overrides if isinstance(value, str))
    parts = {part for text in (*flags, *overrides) for part in (text, *re.split("[,=]", text))}
    texts = [os.fsencode(part) for part in parts if not _TELLS_NOTHING.fullmatch(part)]
    return sorted(texts, key=lambda text: (-len(text), text))


def without(texts: list[bytes], data: bytes) -> tuple[bytes, list[list[int]]]:
    """Blanks each text, and says where it was. XLA has checksums, so it must get them back."""
    places = []
    for text in texts:
        places.append([found.start() for found in re.finditer(re.escape(text), data)])
        data = data.replace(text, bytes(len(text)))
    return data, places


def restored(texts: list[bytes], data: bytes, places: list[list[int]]) -> bytes:
    if not texts:
        return data
    whole = bytearray(data)
    for text, offsets in zip(texts, places, strict=True):
        for offset in offsets:
            whole[offset : offset + len(text)] = text
    return bytes(whole)
