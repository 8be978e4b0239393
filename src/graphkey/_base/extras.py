"""The packages that only model files need, which the extra `models` installs."""

import functools
import sys
from importlib.util import find_spec

from graphkey._base.errors import missing_extra

_FOR_MODELS = ("ml_dtypes", "numpy", "onnx", "onnx_ir")


@functools.cache
def require_models() -> None:
    """Raises MissingExtraError."""
    if not all(sys.modules.get(name) or find_spec(name) for name in _FOR_MODELS):
        raise missing_extra("working with model files", "models")
