"""What only a graph for a GPU has: Triton kernels, and the paths that are bundled with them."""

import io
import os
import pickle
import re
import sys
from collections.abc import Collection, Iterable
from typing import Any

import torch

from graphkey.plugin import Cause, UncacheableError
from graphkey.plugin.code import without_folders

_ELF = b"\x7fELF"


def check_cacheable(devices: Collection[str]) -> None:
    if set(devices) - {"cpu"} and torch._inductor.config.cpp_wrapper:
        raise UncacheableError(
            "with cpp_wrapper, code for a GPU holds the paths of its kernels", Cause.OPTIONS
        )


def keyed_kernels(nodes: Iterable[Any]) -> dict[str, str]:
    """The program's own, which a graph names only by their numbers in this process."""
    calls = [node.kwargs for node in nodes if "kernel_idx" in node.kwargs]
    if not calls:
        return {}
    from graphkey._runtimes.triton.reading import kernel_digest

    table = sys.modules["torch._higher_order_ops.triton_kernel_wrap"].kernel_side_table
    kernels = [table.get_kernel(each["kernel_idx"]) for each in calls]
    constants = [table.get_constant_args(each["constant_args_idx"]) for each in calls]
    return {"kernels": kernel_digest((kernels, constants))}


def bundle(original: Any, bundler: Any) -> Any:
    """Inductor leaves out all but a tuning's winners, and so some kernels that a load asks for."""
    if winners := getattr(bundler, "_winners", None):
        from torch._inductor.runtime.runtime_utils import triton_hash_to_path_key

        kernels = (each.kernel for each in bundler._static_autotuners or ())
        results = (result for kernel in kernels for result in kernel.compile_results)
        winners.update(triton_hash_to_path_key(result.kernel.hash) for result in results)
    return original(bundler)


class Movable:
    """Pickles as its value would, but with the reader's folders in place of this machine's."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        _Writer(file := io.BytesIO()).dump(self._value)
        return moved_here, (file.getvalue(),)


def moved_here(content: bytes) -> Any:
    """Stored entries name this function."""
    return _Reader(io.BytesIO(content)).load()


def _folders() -> list[str]:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    # Inductor sets the variable, to a folder inside its own, once it has a kernel.
    own, chosen = cache_dir(), os.environ.get("TRITON_CACHE_DIR", "")
    is_inside = not chosen or chosen.startswith(own + os.sep)
    kernels = os.path.join(own, "triton") if is_inside else chosen
    return [kernels, own, os.path.dirname(torch.__path__[0])]


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._folders = _folders()
        longest_first = sorted(self._folders, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})(?![\\w.-])")

    def persistent_id(self, value: Any) -> Any:
        """Text that has a folder, as its pieces and the folders' numbers."""
        if type(value) is bytes and value.startswith(_ELF):  # they only serve a profiler there
            blanked = without_folders(value, self._folders)
            return None if blanked == value else (True, [os.fsdecode(blanked)])
        if (
            type(value) not in (str, bytes)
            or len(parts := self._pattern.split(os.fsdecode(value))) == 1
        ):
            return None
        parts[1::2] = map(self._folders.index, parts[1::2])
        return type(value) is bytes, parts


class _Reader(pickle.Unpickler):
    def persistent_load(self, written: Any) -> Any:
        is_bytes, parts = written
        folders = _folders()
        text = "".join(folders[part] if type(part) is int else part for part in parts)
        return os.fsencode(text) if is_bytes else text
