"""onnxruntime's `.ort` format."""
