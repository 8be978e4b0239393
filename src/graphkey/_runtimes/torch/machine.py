"""The machine that Inductor's code is for, and the compiler that builds it."""

import importlib.util
import os
import sys
from collections.abc import Collection
from typing import Any

import torch

from graphkey._base.hardware import on_baseline
from graphkey._identity.installed import cxx_library
from graphkey.plugin import Cause, UncacheableError, cpu, float_mode, hex_digest
from graphkey.plugin.code import c_library, python_abi, toolchain


def machine(devices: Collection[str], *, portable: bool) -> dict[str, str]:
    """The kernels are modules of this Python, and link to these libraries."""
    processor = on_baseline() if portable else cpu()
    return {
        **({"system": cpu()["system"]} if is_only_for_gpus(devices) else processor),
        **float_mode(),
        **linked_libraries(),
        **gpus(devices),
        **python_abi(),
    }


def is_only_for_gpus(devices: Collection[str]) -> bool:
    return bool(devices) and "cpu" not in devices


def compiler(chosen: Any = None) -> str | None:
    """The identity of the C++ compiler that Inductor would use, or that is `chosen` for it."""
    if sys.platform == "win32":
        return toolchain(os.environ.get("CXX", "cl"))
    if not chosen and (config := sys.modules.get("torch._inductor.config")):
        chosen = config.cpp.cxx
    chosen = chosen or os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    return toolchain(*filter(None, chosen if isinstance(chosen, list | tuple) else [chosen]))


def gpus(devices: Collection[str]) -> dict[str, str]:
    """Raises UncacheableError for a device that Inductor's code cannot be keyed for."""
    others = sorted(set(devices) - {"cpu"})
    if not others:
        return {}
    if not all(each.startswith("cuda") for each in others) or not torch.cuda.is_available():
        raise UncacheableError(
            f"graphkey cannot describe the devices {', '.join(others)}", Cause.HARDWARE
        )
    cards = [torch.cuda.get_device_properties(torch.device(each)) for each in others]
    if len({card.name for card in cards}) > 1:
        raise UncacheableError(
            f"the devices {', '.join(others)} are not of one kind", Cause.HARDWARE
        )
    if not importlib.util.find_spec("triton"):
        raise UncacheableError(
            "Triton is not installed, so its version is unknown", Cause.TOOLCHAIN
        )
    from graphkey._runtimes.triton import installation as triton
    from graphkey._runtimes.triton.reading import kernel_digest

    _set_triton_up()
    card = cards[0]
    return {
        "gpu": card.name,
        "compute capability": card.gcnArchName
        if torch.version.hip
        else f"{card.major}.{card.minor}",
        "multiprocessors": str(card.multi_processor_count),
        **triton.build(),
        "triton's patches": kernel_digest(None),
        "triton's settings": hex_digest(ascii(sorted(triton.settings().items())).encode()),
    }


def _set_triton_up() -> None:
    """Inductor chooses its `ptxas` and its device library at its first kernel, so after a key.

    Left to itself, it also gives some kernels another `ptxas` when it has workers.
    """
    from torch._inductor.runtime import compile_tasks

    compile_tasks._set_triton_ptxas_path()
    getattr(compile_tasks, "_set_triton_libdevice_path", lambda: None)()


def linked_libraries() -> dict[str, str]:
    return c_library() | cxx_library()


def device_name(device: Any) -> str:
    """In a key. Under `compile_on_one_rank`, torch writes code for whichever card is current."""
    is_any_rank = getattr(torch.compiler.config, "compile_on_one_rank", False)
    if is_any_rank and device.type == "cuda" and device.index == torch.cuda.current_device():
        return "cuda"
    return str(device)
