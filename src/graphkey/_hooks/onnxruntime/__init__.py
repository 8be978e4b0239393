"""onnxruntime's sessions through the cache."""
