"""The onnxruntime backend."""

# First, so that no module of this package is half imported when the import hook needs it.
import onnxruntime  # noqa: F401
