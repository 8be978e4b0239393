"""ONNX's shape inference and version converter. It imports onnx itself."""

from graphkey._models.onnx.growth import check_inferable
from graphkey._models.onnx.inference import graphs_in, upgraded

__all__ = ["check_inferable", "graphs_in", "upgraded"]
