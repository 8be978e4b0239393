"""A seeded slice of scripts/sweep.py."""

import importlib.util
import os

import pytest

from tests.support.processes import ROOT, finish, spawn

# Each takes at least eight cases, and so every disguise.
SLICES = {
    "onnxruntime": "--exports 17 --graphs 3 --operators 12",
    "openvino": "--exports 3 --graphs 1 --operators 4",
    "iree": "--exports 2 --graphs 1 --operators 5",
}
MODES = ("whole", "incremental", "separate", "both")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the sweep forks for each trial")
@pytest.mark.parametrize("runtime", [*SLICES, "tools"])
def test_the_cache_and_the_tools_agree_with_the_plain_runtime(runtime):
    if runtime != "tools" and importlib.util.find_spec(runtime) is None:
        pytest.skip(f"needs {runtime}")
    subjects = (
        ["dedup", "convert"] if runtime == "tools" else [f"{runtime}:{mode}" for mode in MODES]
    )
    sizes = SLICES.get(runtime, SLICES["onnxruntime"]).split()
    done = finish(spawn(ROOT / "scripts" / "sweep.py", *sizes, *subjects), timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
