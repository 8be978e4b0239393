"""The machine that Inductor's code is for, and the compiler that builds it."""

import functools
import os
import platform
import sys
from collections.abc import Collection
from typing import Any

import torch

from graphkey.plugin import UncacheableError, cpu, file_digest, float_mode, on_baseline
from graphkey.plugin.code import toolchain


def machine(devices: Collection[str], *, portable: bool) -> dict[str, str]:
    """The kernels are modules of this Python, and link to these libraries."""
    return {
        **(on_baseline() if portable else cpu()),
        **float_mode(),
        **linked_libraries(),
        **gpus(devices),
        "python": f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}",
    }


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
        raise UncacheableError(f"graphkey cannot describe the devices {', '.join(others)}")
    cards = [torch.cuda.get_device_properties(torch.device(each)) for each in others]
    if len({card.name for card in cards}) > 1:
        raise UncacheableError(f"the devices {', '.join(others)} are not of one kind")
    try:
        import triton
    except ImportError as error:
        raise UncacheableError("Triton is not installed, so its version is unknown") from error
    card = cards[0]
    return {
        "gpu": card.name,
        "compute capability": card.gcnArchName
        if torch.version.hip
        else f"{card.major}.{card.minor}",
        "multiprocessors": str(card.multi_processor_count),
        "triton": str(triton.__version__),
    }


@functools.cache
def linked_libraries() -> dict[str, str]:
    """The C and C++ libraries that the code links to, which torch has loaded too."""
    if sys.platform != "linux":
        return {"c libraries": platform.platform()}
    with open("/proc/self/maps", "rb") as file:
        paths = {
            os.fsdecode(line.split(maxsplit=5)[-1].strip()) for line in file if b"libstdc++" in line
        }
    # Distributions name it by its version. A copy under another name counts by its content.
    names = sorted(
        name
        if (name := os.path.basename(path)).startswith("libstdc++.so.6.")
        else file_digest(path)
        for path in paths
        if os.path.basename(path).startswith("libstdc++.so") and os.path.isfile(path)
    )
    glibc = "CS_GNU_LIBC_VERSION" in os.confstr_names and os.confstr("CS_GNU_LIBC_VERSION")
    return {"c library": glibc or " ".join(platform.libc_ver()), "c++ library": " ".join(names)}
