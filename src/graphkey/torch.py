"""PyTorch through the cache. docs/pytorch.md describes it."""

from graphkey._base.errors import missing_extra
from graphkey._base.extras import require_models

try:
    import torch  # noqa: F401
except ImportError as error:
    raise missing_extra("graphkey.torch", "torch") from error

require_models()  # it compiles an exported program, which is a model

from graphkey._runtimes.torch.aot.module import compile  # noqa: E402

__all__ = ["compile"]
