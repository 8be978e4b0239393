"""A key: everything that an artifact depends on, as named components."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Mapping
from typing import Any

from graphkey._base.digest import file_digest
from graphkey._base.errors import GraphkeyError, UncacheableError
from graphkey._base.units import format_shape
from graphkey._store.record import key_digest

# Goes up when a release would give one key two meanings.
KEY_FORMAT = "1"


class Key(str):
    """A key's 64 hex digits. `components` holds what went into them."""

    components: dict[str, str]
    source: dict[str, str]

    def __new__(cls, components: Mapping[str, str], source: Mapping[str, str]) -> Key:
        key = super().__new__(cls, key_digest(components))
        key.components = dict(components)
        key.source = dict(source)  # describes the model to people; no part of the digest
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return Key, (self.components, self.source)


def make_key(
    *,
    model: str,
    file_bytes: str | None,
    shapes: Mapping[str, tuple[int, ...]],
    backend: str,
    version: str,
    options: Mapping[str, str],
    target: Mapping[str, str],
    namespace: str,
    source: Mapping[str, str],
) -> Key:
    components = {
        "format": KEY_FORMAT,
        "model": model,
        **({"bytes": file_bytes} if file_bytes else {}),
        **{f"input {name}": format_shape(shape) for name, shape in shapes.items()},
        "backend": backend,
        "version": str(version),
        **{f"option {name}": str(value) for name, value in options.items()},
        **{f"target {name}": str(value) for name, value in target.items()},
        "namespace": namespace,
    }
    return Key(components, source)


def environment(*prefixes: str, except_for: Container[str] = ()) -> dict[str, str]:
    """The variables that a runtime reads, as keyed options."""
    names = (name for name in os.environ if name.startswith(prefixes) and name not in except_for)
    return {f"${name}": os.environ[name] for name in names}


def option_text(value: object) -> str:
    """An option's value for a key. A file that it names counts by content."""
    if isinstance(value, Mapping):
        pairs = sorted((str(name), option_text(item)) for name, item in value.items())
        return repr(dict(pairs))
    if isinstance(value, list | tuple):
        return repr([option_text(item) for item in value])
    if isinstance(value, set | frozenset):
        return repr(sorted(map(option_text, value)))
    if value is None or isinstance(value, bool | int | float):
        return str(value)
    if isinstance(value, bytes):
        return repr(value)
    if not isinstance(value, str | os.PathLike):
        # The text of an arbitrary object need not say what it holds, and may be its address.
        raise UncacheableError(f"an option holds a {type(value).__name__}, which cannot be keyed")
    text = os.fsdecode(value)
    try:
        if os.path.isfile(text):
            return f"file {file_digest(text)}"
        # A flag can name its file after an equals sign or an @, or in a list.
        named = (part.removeprefix("@") for part in re.split("[=,;]", text))
        return text + "".join(f" file {file_digest(p)}" for p in named if os.path.isfile(p))
    except (OSError, GraphkeyError) as error:
        raise UncacheableError(f"the file in the option {text!r} cannot be read") from error
