"""graphkey names a model by what it computes, and keeps what compilers make of it."""

import importlib
from typing import TYPE_CHECKING

from graphkey._version import __version__

if TYPE_CHECKING:
    from graphkey._cache import Cache
    from graphkey._convert import convert
    from graphkey._diff.compare import diff
    from graphkey._dot import dot
    from graphkey._errors import GraphkeyError
    from graphkey._identity.fingerprint import Fingerprint
    from graphkey._memo import fingerprint
    from graphkey._result import Result
    from graphkey._rewrite.dedup import dedup
    from graphkey._rewrite.ir_pass import DedupPass
    from graphkey._session import InferenceSession, SessionOptions

__all__ = [
    "Cache",
    "DedupPass",
    "Fingerprint",
    "GraphkeyError",
    "InferenceSession",
    "Result",
    "SessionOptions",
    "__version__",
    "convert",
    "dedup",
    "diff",
    "dot",
    "fingerprint",
]

# Each name is imported on first use, so that a hit pays only for what it needs.
_HOMES = {
    "Cache": "_cache",
    "DedupPass": "_rewrite.ir_pass",
    "Fingerprint": "_identity.fingerprint",
    "GraphkeyError": "_errors",
    "InferenceSession": "_session",
    "Result": "_result",
    "SessionOptions": "_session",
    "convert": "_convert",
    "dedup": "_rewrite.dedup",
    "diff": "_diff.compare",
    "dot": "_dot",
    "fingerprint": "_memo",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'graphkey' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"graphkey.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
