"""dedup as an onnx-ir pass."""

import os
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from graphkey._base.errors import UsageError
from graphkey._frontends.onnx.proto import serialize
from graphkey._frontends.onnx.writer import to_bytes
from graphkey._frontends.source import IN_MEMORY, Source
from graphkey._graph.model import collector_paused
from graphkey._tools.dedup.dedup import chosen_passes, rewrite


class DedupPass(ir.passes.FunctionalPass):
    """Takes the arguments of `graphkey.dedup`. External tensors stay in their files."""

    def __init__(
        self, passes: Iterable[str] | None = None, *, merge_signed_zeros: bool = False
    ) -> None:
        super().__init__()
        self._passes = chosen_passes(passes)
        self._merge_signed_zeros = merge_signed_zeros

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        folders = {
            os.path.abspath(value.const_value.base_dir)
            for graph in model.graphs()
            for value in graph.initializers.values()
            if isinstance(value.const_value, ir.ExternalTensor)
        }
        if len(folders) > 1:
            raise UsageError("the model's external tensors must all have one base_dir.")
        folder = min(folders, default=None)
        with collector_paused():
            source = Source(IN_MEMORY, serialize(ir.to_proto(model)), folder)
            report = rewrite(source, self._passes, self._merge_signed_zeros)
            encoded = to_bytes(report._model, keep_external=True)
        rewritten = ir.serde.deserialize_model(onnx.load_model_from_string(encoded))
        if folder:
            ir.external_data.set_base_dir(rewritten.graph, folder)
        return ir.passes.PassResult(rewritten, modified=report.changed)
