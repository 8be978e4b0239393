"""What is measured, against which peer, and to what target. Each group yields rows or notes."""

from benchmarks.groups.clients import clients, launcher, optimum, torch_program
from benchmarks.groups.compilers import iree, openvino
from benchmarks.groups.identity import fingerprints, paddle
from benchmarks.groups.limits import crowded, portable
from benchmarks.groups.onnxruntime import remote, sessions, store
from benchmarks.groups.pytorch import pytorch
from benchmarks.groups.tools import dedup, scaling
from benchmarks.groups.weights import large, shared

GROUPS = (
    fingerprints,
    sessions,
    store,
    crowded,
    shared,
    large,
    portable,
    dedup,
    scaling,
    openvino,
    iree,
    remote,
    paddle,
    launcher,
    clients,
    optimum,
    pytorch,
    torch_program,
)
