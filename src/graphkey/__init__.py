"""graphkey names a model by what it computes, and keeps what compilers make of it."""

import importlib

from graphkey._version import __version__

TYPE_CHECKING = False  # as in `typing`, which every child of `graphkey run` would have to import

if TYPE_CHECKING:
    from graphkey._api import Cache
    from graphkey._base.errors import GraphkeyError, ModelError, UncacheableError
    from graphkey._core.events import subscribe
    from graphkey._hooks.finder import install
    from graphkey._models.backends.backend import Backend
    from graphkey._models.backends.request import Request
    from graphkey._models.caching.fingerprint import fingerprint
    from graphkey._models.caching.result import Result
    from graphkey._models.formats.frontend import Frontend
    from graphkey._models.identity.fingerprint import Fingerprint
    from graphkey._models.pieces.ids import IdGenerator
    from graphkey._models.pieces.partitions import partition
    from graphkey._runtimes.onnxruntime.session import InferenceSession, SessionOptions
    from graphkey._tools.convert import convert
    from graphkey._tools.dedup.dedup import dedup
    from graphkey._tools.dedup.ir_pass import DedupPass
    from graphkey._tools.diff.compare import diff
    from graphkey._tools.dot import dot

__all__ = [
    "Backend",
    "Cache",
    "DedupPass",
    "Fingerprint",
    "Frontend",
    "GraphkeyError",
    "IdGenerator",
    "InferenceSession",
    "ModelError",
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
    "subscribe",
]

# Each name is imported on first use, so that a hit pays only for what it needs.
_MODULES = {
    "Backend": "_models.backends.backend",
    "Cache": "_api",
    "DedupPass": "_tools.dedup.ir_pass",
    "Fingerprint": "_models.identity.fingerprint",
    "Frontend": "_models.formats.frontend",
    "GraphkeyError": "_base.errors",
    "IdGenerator": "_models.pieces.ids",
    "InferenceSession": "_runtimes.onnxruntime.session",
    "ModelError": "_base.errors",
    "Request": "_models.backends.request",
    "Result": "_models.caching.result",
    "SessionOptions": "_runtimes.onnxruntime.session",
    "UncacheableError": "_base.errors",
    "convert": "_tools.convert",
    "dedup": "_tools.dedup.dedup",
    "diff": "_tools.diff.compare",
    "dot": "_tools.dot",
    "fingerprint": "_models.caching.fingerprint",
    "install": "_hooks.finder",
    "load_ipython_extension": "_hooks.notebook",
    "partition": "_models.pieces.partitions",
    "subscribe": "_core.events",
}
_OF_MODEL_FILES = ("_models.pieces", "_runtimes", "_tools")

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'graphkey' has no attribute {name!r}")
        if _MODULES[name].startswith(_OF_MODEL_FILES):
            importlib.import_module("graphkey._base.extras").require_models()
        globals()[name] = getattr(importlib.import_module(f"graphkey.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
