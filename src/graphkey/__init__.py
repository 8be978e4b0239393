"""graphkey names a model by what it computes, and keeps what compilers make of it."""

import importlib

from graphkey._version import __version__

TYPE_CHECKING = False  # as in `typing`, which every child of `graphkey run` would have to import

if TYPE_CHECKING:
    from graphkey._backends.protocol import Backend
    from graphkey._backends.request import Request
    from graphkey._cache import Cache
    from graphkey._convert import convert
    from graphkey._diff.compare import diff
    from graphkey._dot import dot
    from graphkey._errors import GraphkeyError, UncacheableError
    from graphkey._hook.finder import install
    from graphkey._identity.fingerprint import Fingerprint
    from graphkey._ids import IdGenerator
    from graphkey._memo import fingerprint
    from graphkey._partition.partitions import partition
    from graphkey._result import Result
    from graphkey._rewrite.dedup import dedup
    from graphkey._rewrite.ir_pass import DedupPass
    from graphkey._session import InferenceSession, SessionOptions
    from graphkey._warm.warm import warm

__all__ = [
    "Backend",
    "Cache",
    "DedupPass",
    "Fingerprint",
    "GraphkeyError",
    "IdGenerator",
    "InferenceSession",
    "Request",
    "Result",
    "SessionOptions",
    "UncacheableError",
    "__version__",
    "convert",
    "dedup",
    "diff",
    "dot",
    "fingerprint",
    "install",
    "partition",
    "warm",
]

# Each name is imported on first use, so that a hit pays only for what it needs.
_HOMES = {
    "Backend": "_backends.protocol",
    "Cache": "_cache",
    "DedupPass": "_rewrite.ir_pass",
    "Fingerprint": "_identity.fingerprint",
    "GraphkeyError": "_errors",
    "IdGenerator": "_ids",
    "InferenceSession": "_session",
    "Request": "_backends.request",
    "Result": "_result",
    "SessionOptions": "_session",
    "UncacheableError": "_errors",
    "convert": "_convert",
    "dedup": "_rewrite.dedup",
    "diff": "_diff.compare",
    "dot": "_dot",
    "fingerprint": "_memo",
    "install": "_hook.finder",
    "partition": "_partition.partitions",
    "warm": "_warm.warm",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'graphkey' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"graphkey.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
