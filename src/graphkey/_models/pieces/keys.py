"""The key of a model that is compiled in pieces. Reading one needs none of the extra `models`."""

from graphkey._core.key import Key

PIECE = "piece "


def entry_keys(key: Key) -> list[str]:
    """The keys of the entries behind a result's key: those of its pieces, or else itself."""
    pieces = [text for name, text in key.components.items() if name.startswith(PIECE)]
    return list(dict.fromkeys(pieces)) or [key]
