"""A backend for ONNX's reference evaluator. Its compile step is shape inference."""

import onnx
from onnx.reference import ReferenceEvaluator

import graphkey


class Reference(graphkey.Backend):
    def version(self):
        return onnx.__version__

    def target(self, options):
        return {}  # the artifact suits any machine

    def build(self, request, folder):
        with request.model_file() as path:
            model = onnx.shape_inference.infer_shapes(onnx.load(path))
        onnx.save(model, folder / "inferred.onnx")

    def load(self, request, folder, details):
        return ReferenceEvaluator(onnx.load(folder / "inferred.onnx"))

    def run(self, request, loaded, inputs):
        return dict(zip(request.outputs, loaded.run(None, dict(inputs)), strict=True))
