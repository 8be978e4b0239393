"""Facts about Python objects, for an indexed job whose compiler reads the program's objects."""

from graphkey._core.facts import (
    CONTAINERS,
    ROOT,
    Fact,
    Failed,
    Reader,
    Text,
    digest,
    keys_of,
    namespace_of,
    values_of,
)
from graphkey._core.opening import EVERY_ITEM, Opening

__all__ = [
    "CONTAINERS",
    "EVERY_ITEM",
    "ROOT",
    "Fact",
    "Failed",
    "Opening",
    "Reader",
    "Text",
    "digest",
    "keys_of",
    "namespace_of",
    "values_of",
]
