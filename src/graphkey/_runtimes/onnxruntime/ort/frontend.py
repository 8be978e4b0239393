"""The front end for onnxruntime's `.ort` files. What it writes is ONNX."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkey._models.onnx.frontend import Onnx
from graphkey.plugin import Source

if TYPE_CHECKING:
    from graphkey._models.graph.model import Model


class Ort(Onnx):
    def accepts(self, source: Source, head: bytes) -> bool:
        return head[4:8] == b"ORTM"

    def read(self, source: Source) -> Model:
        from graphkey._runtimes.onnxruntime.ort.reader import read_ort

        return read_ort(source)
