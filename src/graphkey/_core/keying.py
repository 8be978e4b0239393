"""Options and variables as text for a key. docs/key-spec.md is the definition."""

import os
import re
from collections.abc import Container, Mapping

from graphkey._base.digest import encode, file_digest, hex_digest
from graphkey._base.errors import Cause, GraphkeyError, UncacheableError

_SWITCHES = frozenset({"", "0", "1", "true", "false", "on", "off"})
_NAMED_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def option_text(value: object) -> str:
    """An option's value for a key. A file that it names counts by content."""
    if isinstance(value, Mapping):
        pairs = sorted((str(name), option_text(item)) for name, item in value.items())
        if len(dict(pairs)) < len(pairs):
            raise UncacheableError("an option has two names that read the same", Cause.OPTIONS)
        return "{" + ", ".join(f"{_quoted(name)}: {_quoted(text)}" for name, text in pairs) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        texts = [*map(option_text, value)]
        ordered = texts if isinstance(value, list | tuple) else sorted(texts)
        return "[" + ", ".join(map(_quoted, ordered)) + "]"
    if value is None or isinstance(value, bool | int | float):
        return str(value)
    if isinstance(value, bytes):
        return "b" + _quoted(value.decode("latin-1"), plain_from=0x100)
    if not isinstance(value, str | os.PathLike):
        # The text of an arbitrary object need not say what it holds, and may be its address.
        raise UncacheableError(
            f"an option holds a {type(value).__name__}, which cannot be keyed", Cause.OPTIONS
        )
    text = os.fsdecode(value)
    try:
        # Only a path may lose its text: "1" is a value, whatever lies in the working directory.
        if os.path.isfile(text) and (os.path.dirname(text) or not isinstance(value, str)):
            return f"file {file_digest(text)}"
        # A flag can name its file after an equals sign or an @, or in a list.
        parts = [part.removeprefix("@") for part in re.split("[=,;]", text)]
        named = [text] if os.path.isfile(text) else filter(os.path.isfile, parts)
        return text + "".join(f" file {file_digest(path)}" for path in named)
    except (OSError, GraphkeyError) as error:
        raise UncacheableError(
            f"the file in the option {text!r} cannot be read", Cause.OPTIONS
        ) from error


def environment(
    *prefixes: str, except_for: Container[str] = (), harmless: Container[str] = ()
) -> dict[str, str]:
    """The variables that a runtime reads, as keyed options.

    Keys are uploaded, and a variable may hold a secret. So its value stands as a digest, unless
    it is a plain switch or its name is among the `harmless`.
    """
    keyed = {}
    for name in os.environ:
        if name.startswith(prefixes) and name not in except_for:
            value = os.environ[name]
            text = option_text(value)
            readable = name in harmless or value.lower() in _SWITCHES
            keyed[f"${name}"] = text if readable else f"digest {hex_digest(encode(text))}"
    return keyed


def _quoted(text: str, plain_from: int = 0xA1) -> str:
    quote = '"' if "'" in text and '"' not in text else "'"

    def escaped(char: str) -> str:
        if char == quote or char in _NAMED_ESCAPES:
            return _NAMED_ESCAPES.get(char, "\\" + char)
        return char if " " <= char <= "~" or ord(char) >= plain_from else f"\\x{ord(char):02x}"

    return quote + "".join(map(escaped, text)) + quote
