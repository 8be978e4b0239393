"""What is measured, against which peer, and to what target. Each group yields rows or notes."""

from benchmarks.groups.clients import clients, launcher
from benchmarks.groups.compilers import iree, openvino
from benchmarks.groups.identity import fingerprints, paddle
from benchmarks.groups.jax import jax, small_entries
from benchmarks.groups.limits import crowded, portable
from benchmarks.groups.onnxruntime import remote, sessions, store
from benchmarks.groups.pytorch import (
    embedding,
    fine_tuning,
    generation,
    llama,
    lora,
    modules,
    tiny_functions,
)
from benchmarks.groups.tools import dedup, scaling
from benchmarks.groups.weights import large, shared

# Their rows are in the manual.
GROUPS = (
    embedding,
    generation,
    fine_tuning,
    jax,
    small_entries,
    sessions,
    store,
    openvino,
    clients,
)
# These only print their rows, and run when they are named.
OTHERS = (
    modules, fingerprints, crowded, shared, large, portable, dedup, scaling, iree, remote, paddle,
    launcher, llama, lora, tiny_functions,
)  # fmt: skip
