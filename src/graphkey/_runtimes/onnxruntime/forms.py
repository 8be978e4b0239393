"""Which form an optimized graph is kept in, what that costs, and when no form is worth it."""

import onnxruntime

from graphkey._models.identity.summary import Summary
from graphkey._runtimes.onnxruntime.options import SAVE_PACKED, Setup
from graphkey._runtimes.onnxruntime.providers import accelerators
from graphkey.plugin import Cost, Request

# Flatbuffers address 2 GB, and optimizing can add to a model.
_ORT_MAX_BYTES = 1_800_000_000
_FIRST_VERSION_THAT_MAPS = (1, 26)
# An `.ort` loads its nodes sooner. Where weights outweigh those, ONNX loads as soon, in less
# memory, and is written in two thirds of the time.
_HEAVY_BYTES, _HEAVY_BYTES_A_NODE = 32_000_000, 100_000
# From here on, sharing the weights between entries is worth more than those few percent.
_SHARED_BYTES, _SHARED_BYTES_A_NODE = 1_000_000, 5_000
# A build's peak memory: so many times the weights, by form, and this much for each node.
_COPIES_TO_SAVE, _BYTES_A_NODE, _FIXED_BYTES = {"onnx": 2.25, "ort": 4.5}, 6000, 24_000_000
# A hit saves about 0.15 ms a node, and packing takes 1.3 ms a megabyte with or without it. So with
# this many bytes a node, a copy of the weights would buy a fifth of the start at most.
_LARGE_BYTES, _POINTLESS_BYTES_A_NODE = 128_000_000, 500_000


def ranked(request: Request, *, on_cpu: bool) -> list[str]:
    """The forms that would behave as the model does, best first."""
    summary, asked = request.summary, request.options.form
    possible = ["ort", "onnx"] if on_cpu and request.source.size < _ORT_MAX_BYTES else ["onnx"]
    if request.options.portable and request.summary.facts.get("layout matters"):
        asked = asked or ("" if summary.draws else "onnx")
    if asked:
        return [form for form in possible if form == asked]
    # Unseeded random operators take their seed from their node's index, which only `.ort` keeps.
    if summary.draws:
        return [form for form in possible if form == "ort"]
    onnx_first = (
        # An `.ort` that is not mapped loads more slowly than no artifact at all.
        tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _FIRST_VERSION_THAT_MAPS
        or summary.weight_bytes > max(_HEAVY_BYTES, _HEAVY_BYTES_A_NODE * summary.node_count)
        or splits(request)
        or packs(request)
        or _peak_bytes(request, "ort") > request.memory_room
        # Only saving would show that what was folded is too large for an `.ort`.
        or (summary.facts.get("may fold larger") and not request.options.for_export)
    )
    return possible[::-1] if onnx_first else possible


def splits(request: Request) -> bool:
    """Whether each large tensor gets a file of its own."""
    return is_shareable(request.summary) and not request.options.for_export


def is_shareable(summary: Summary) -> bool:
    return summary.weight_bytes >= max(_SHARED_BYTES, _SHARED_BYTES_A_NODE * summary.node_count)


def packs(request: Request) -> bool:
    """Whether the weights are also saved as the kernels want them, for processes to share."""
    setup: Setup = request.options
    if setup.for_export or setup.portable or not _only_on_the_cpu(setup) or _never_packs(setup):
        return False
    return packs_by_default(request.summary) if setup.packed is None else setup.packed


def packs_by_default(summary: Summary) -> bool:
    # Packed, such a model is nearly all private memory, and its file is small for what it does.
    return "com.microsoft.MatMulNBits" in summary.operators and is_shareable(summary)


def cost(request: Request) -> Cost:
    possible = ranked(request, on_cpu=True) or ["onnx"]
    weights = request.summary.weight_bytes
    packed = weights * packs(request)
    return Cost(weights, packed + min(_peak_bytes(request, form) for form in possible))


def why_pointless(request: Request) -> str:
    summary, setup = request.summary, request.options
    weights = summary.weight_bytes
    if (
        weights < max(_LARGE_BYTES, _POINTLESS_BYTES_A_NODE * summary.node_count)
        or int(summary.facts.get("bytes used in place", 0)) < 0.9 * weights
        or request.source.main.size > 0.1 * weights
        or request.shapes
        or setup.for_export
        or setup.form
        or SAVE_PACKED in setup.config
        or packs(request)
        or not _only_on_the_cpu(setup)
    ):
        return ""
    return (
        "an entry would save neither time nor memory: onnxruntime maps these weights already, and "
        "a start is mostly packing them. GRAPHKEY_SHARE_PACKED=1 stores them packed"
    )


def _only_on_the_cpu(setup: Setup) -> bool:
    return not accelerators(setup.providers, setup.plugin)


def _never_packs(setup: Setup) -> bool:
    return setup.config.get("session.disable_prepacking") == "1"


def _peak_bytes(request: Request, form: str) -> int:
    summary = request.summary
    # External weights are mapped, which takes one copy less.
    copies = _COPIES_TO_SAVE[form] - bool(request.source.companions)
    return int(copies * summary.weight_bytes) + _BYTES_A_NODE * summary.node_count + _FIXED_BYTES
