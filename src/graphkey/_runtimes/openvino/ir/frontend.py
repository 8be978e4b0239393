"""The front end for OpenVINO's IR. Its parts are imported on use, as others need only `accepts`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from graphkey._models.formats.frontend import Traits
from graphkey.plugin import Frontend, Source

if TYPE_CHECKING:
    from graphkey._models.graph.model import Model


class OpenVinoIr(Frontend):
    def accepts(self, source: Source, head: bytes) -> bool:
        text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
        return text.startswith(b"<") and any(
            tag in text for tag in (b"<net ", b"<net\n", b"<net\r")
        )

    def read(self, source: Source) -> Model:
        from graphkey._runtimes.openvino.ir.reader import read_ir

        return read_ir(source)

    def encode(self, model: object) -> Source | None:
        openvino = sys.modules.get("openvino")
        if openvino is None or not isinstance(model, openvino.Model | openvino._pyopenvino.Model):
            return None
        from graphkey._runtimes.openvino.ir.memory import serialize

        # `openvino.compile_model` passes on the native model from inside its wrapper.
        return serialize(model if isinstance(model, openvino.Model) else openvino.Model(model))

    def examine(self, model: Model) -> Traits:
        # Variables make no model stateful here: they live in a request, and each run has its own.
        operators = {node.operator for graph in model.graphs() for node in graph.nodes}
        if any(operator.name == "Loop" for operator in operators):
            return Traits(hazard="a loop may not end on made-up inputs")
        if any(operator.domain == "extension" for operator in operators):
            return Traits(hazard="an extension's operator may not check its inputs")
        return Traits()
