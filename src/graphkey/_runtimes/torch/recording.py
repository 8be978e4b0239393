"""PyTorch's modes and settings, written down so that another process can compile under them."""

import contextlib
import importlib
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from graphkey._runtimes.torch import configuration, extensions, modes, patched
from graphkey._runtimes.torch.release import torch_build
from graphkey.plugin import Cause, Key, UncacheableError, one_line, whole_file

# Each is a pair of functions in `torch._C`, after `_get_` and `_set_`.
_SWITCHES = """mkldnn_enabled cudnn_enabled cublas_allow_fp16_accumulation
    deterministic_fill_uninitialized_memory math_sdp_allow_fp16_bf16_reduction
    nnpack_enabled""".split()
_ATTENTION = ("flash", "math", "mem_efficient", "cudnn")
_PRECISIONS = (
    ("generic", "all"),
    ("mkldnn", "matmul"),
    ("mkldnn", "conv"),
    ("cuda", "matmul"),
    ("cuda", "conv"),
)


def write(kind: str, content: Any, folder: Path, key: Key) -> dict[str, Any]:
    """Returns the table that names the file."""
    added = extensions.has_foreign_decompositions() or patched.has_patched_operators()
    if added or extensions.keyed_extensions():
        raise UncacheableError(
            "the program has added to Inductor, which another process lacks", Cause.CODE
        )
    try:
        data = pickle.dumps((kind, present(), content))
    except Exception as error:
        raise UncacheableError(
            f"its settings cannot be written down: {one_line(error)}", Cause.OPTIONS
        ) from None
    return _saved(data, folder, key)


def write_candidate(content: Any, folder: Path, key: Key) -> dict[str, Any]:
    return _saved(pickle.dumps(("candidate", None, content)), folder, key)


def _saved(data: bytes, folder: Path, key: Key) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    with whole_file(path := folder / f"{key[:16]}.torch", sync=False) as file:
        file.write(f"{torch_build()}\n".encode() + data)
    return {"compiler": "torch", "path": str(path)}


@contextlib.contextmanager
def restored(setup: dict[str, Any]) -> Iterator[None]:
    """For a process of graphkey's own, or one that is ending: most of it is never undone."""
    torch.set_num_threads(setup["threads"])
    torch.set_default_dtype(setup["default dtype"])
    torch.use_deterministic_algorithms(
        setup["deterministic"][0], warn_only=setup["deterministic"][1]
    )
    for name, value in setup["switches"].items():
        getattr(torch._C, f"_set_{name}")(value)
    for name, value in setup["attention"].items():
        getattr(torch.backends.cuda, f"enable_{name}_sdp")(value)
    torch._C._set_sdp_priority_order(setup["attention order"])
    for place, value in setup["precisions"].items():
        if torch._C._get_fp32_precision_getter(*place) != value:
            torch._C._set_fp32_precision_setter(*place, value)
    with contextlib.ExitStack() as stack:
        for module, changed in setup["settings"].items():
            stack.enter_context(importlib.import_module(module).patch(changed))
        for kind, dtype in setup["autocast"].items():
            stack.enter_context(torch.autocast(kind, dtype) if dtype else contextlib.nullcontext())
        if (device := setup["default device"]).type != "cpu":
            stack.enter_context(device)
        stack.enter_context(torch.inference_mode(setup["inference"]))
        stack.enter_context(torch.set_grad_enabled(setup["gradients"]))
        yield


def present() -> dict[str, Any]:
    state = torch._C
    return {
        "threads": torch.get_num_threads(),
        "default dtype": torch.get_default_dtype(),
        "default device": torch.get_default_device(),
        "deterministic": (
            state._get_deterministic_algorithms(),
            state._get_deterministic_algorithms_warn_only(),
        ),
        "switches": {name: getattr(state, f"_get_{name}")() for name in _SWITCHES},
        "attention": {
            name: getattr(torch.backends.cuda, f"{name}_sdp_enabled")() for name in _ATTENTION
        },
        "attention order": [*map(int, state._get_sdp_priority_order())],
        "precisions": {place: state._get_fp32_precision_getter(*place) for place in _PRECISIONS},
        "autocast": {kind: modes.autocast_dtype(kind) for kind in ("cpu", "cuda")},
        "inference": torch.is_inference_mode_enabled(),
        "gradients": torch.is_grad_enabled(),
        "settings": configuration.changed_values(),
    }
