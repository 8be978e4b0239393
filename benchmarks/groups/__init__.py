"""What is measured, against which peer, and to what target. Each group yields rows or notes."""

from benchmarks.groups.clients import clients, launcher
from benchmarks.groups.compilers import iree, openvino
from benchmarks.groups.extensions import flashinfer, load_inline
from benchmarks.groups.identity import fingerprints, paddle
from benchmarks.groups.jax import jax, small_entries
from benchmarks.groups.limits import crowded, portable
from benchmarks.groups.numba import librosa, umap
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
from benchmarks.groups.triton import on_a_gpu, triton
from benchmarks.groups.warm import warm_extension, warm_jax, warm_numba, warm_pytorch, warm_triton
from benchmarks.groups.weights import large, shared

# Their programs are in the manual.
GROUPS = (
    embedding, llama, jax, triton, load_inline, flashinfer, umap,
    librosa, sessions, clients,
)  # fmt: skip
# These run when they are named.
OTHERS = (
    modules, fingerprints, crowded, shared, large, portable, dedup, scaling, iree, remote, paddle,
    launcher, tiny_functions, small_entries, store, openvino, on_a_gpu, generation, fine_tuning,
    lora, warm_pytorch, warm_jax, warm_numba, warm_triton, warm_extension,
)  # fmt: skip
