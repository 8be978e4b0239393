"""A seeded slice of scripts/sweep.py."""

import importlib.util
import os
import re
import sys

import pytest

from tests.support.processes import ROOT, finish, spawn

pytestmark = pytest.mark.slow
# Each takes at least eight cases, and so every disguise.
SIZES = {
    "onnxruntime": "--exports 17 --graphs 3 --operators 12",
    "openvino": "--exports 3 --graphs 1 --operators 4",
    "iree": "--exports 2 --graphs 1 --operators 5",
}
MODES = "whole incremental separate both"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the sweep forks for each trial")
@pytest.mark.parametrize(
    ("runtime", "modes", "tools"),
    [
        ("onnxruntime", "whole both", ["dedup"]),
        ("onnxruntime", "incremental separate", ["convert"]),
        ("openvino", MODES, []),
        ("iree", MODES, []),
    ],
)
def test_the_cache_and_the_tools_agree_with_the_plain_runtime(runtime, modes, tools):
    if importlib.util.find_spec(runtime) is None:
        pytest.skip(f"needs {runtime}")
    subjects = [*(f"{runtime}:{mode}" for mode in modes.split()), *tools]
    done = finish(
        spawn(ROOT / "scripts" / "sweep.py", *SIZES[runtime].split(), *subjects), timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the soak is for Linux")
def test_a_short_soak_of_functions_that_call_each_other():
    pytest.importorskip("numba")
    command = ROOT / "scripts" / "soak.py", "--operations=150", "--faulted-misses=20", "numba"
    done = finish(spawn(*command), timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"hit", "miss", "bypass"} == set(re.findall(r"(?m)^numba: (\w+)", done.stdout))
