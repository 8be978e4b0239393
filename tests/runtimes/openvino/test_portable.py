import pytest

from tests.support.models import save_scaler
from tests.support.processes import python

pytest.importorskip("openvino")
CODE = """
import sys, graphkey
from graphkey._runtimes.openvino import backend
plain = backend.compile_natively
backend.compile_natively = lambda *given: print(given[-1].get("INFERENCE_PRECISION_HINT")) or plain(*given)
for target, options in [("portable", {}), ("portable", {"INFERENCE_PRECISION_HINT": "f16"}), ("native", {})]:
    assert graphkey.Cache(target=target).compile(sys.argv[1], "openvino", options=options).outcome == "miss"
"""


def test_the_baseline_does_not_leave_the_precision_to_the_cpus_features(tmp_path):
    done = python(CODE, save_scaler(tmp_path, 2), env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert done.stdout.split() == ["f32", "f16", "None"]
