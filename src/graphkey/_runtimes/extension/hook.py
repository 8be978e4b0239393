"""Steps in where PyTorch, TVM FFI and FlashInfer run ninja on a file that they have written."""

import functools
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkey.plugin import (
    Cause,
    Patch,
    Patches,
    Subject,
    UncacheableError,
    check_version,
    intercept,
)

_OF_TORCH = "torch.utils.cpp_extension"
_FILE = "build.ninja"


class _Thread(threading.local):
    # While PyTorch's `load` is under way: its checks for tools that only a real build needs.
    put_off: list[Callable[[], Any]] | None = None


_thread = _Thread()


def for_torch() -> None:
    version = sys.modules["torch"].__version__
    check_version("torch", version, "2.11", "2.16", checked_by="extension")
    TORCH.install()


def for_tvm_ffi() -> None:
    version = importlib.import_module("tvm_ffi._version")  # which its package imports last
    check_version("TVM FFI", version.__version__, "0.1", "0.1")
    TVM_FFI.install()


def for_flashinfer() -> None:
    check_version("FlashInfer", sys.modules["flashinfer"].__version__, "0.7", "0.7")
    FLASHINFER.install()


def _through_cache(run_ninja: Callable[[Path, Path], None], folder: Any, file: Any = _FILE) -> None:
    """`run_ninja` takes a folder, and the file in which the build is written."""

    def run_in(other: Path) -> None:
        run_ninja(other, other / _FILE)

    def job() -> Any:
        if sys.platform != "linux":
            raise UncacheableError("extensions are cached on Linux only", Cause.HARDWARE)
        from graphkey._runtimes.extension.job import NinjaJob

        return NinjaJob(run_in, os.path.abspath(folder), os.fspath(file))

    subject = Subject(os.path.basename(folder), "extension")
    intercept(job, lambda: run_ninja(folder, file), subject)


def _tvm_ffi_ninja(plain: Any, build_dir: str) -> None:
    _through_cache(lambda folder, _: plain(os.fspath(folder)), build_dir)


def _flashinfer_ninja(plain: Any, workdir: Any, ninja_file: Any, *rest: Any, **named: Any) -> None:
    def run_ninja(folder: Path, file: Path) -> None:
        plain(folder, file, *rest, **named)

    _through_cache(run_ninja, workdir, Path(ninja_file).absolute())


def _torch_ninja(plain: Any, build_directory: str, *rest: Any, **named: Any) -> None:
    checks, _thread.put_off = _thread.put_off, None
    if checks is None:  # it is setuptools that builds, and installs what it gets
        plain(build_directory, *rest, **named)
        return

    def run_ninja(folder: Path, _: Path) -> None:
        for check in checks:
            check()
        plain(os.fspath(folder), *rest, **named)

    _through_cache(run_ninja, build_directory)


def _torch_library(plain: Any, *arguments: Any, **named: Any) -> None:
    _thread.put_off = []
    try:
        plain(*arguments, **named)
    finally:
        _thread.put_off = None


def _torch_check(plain: Any, *arguments: Any) -> Any:
    if _thread.put_off is None:
        return plain(*arguments)
    return _thread.put_off.append(functools.partial(plain, *arguments))


def _torch_load(plain: Any, *arguments: Any, **named: Any) -> Any:
    from graphkey._runtimes.extension.baton import in_turn

    given = inspect.signature(plain).bind(*arguments, **named).arguments
    with in_turn(given["build_directory"]):
        return plain(*arguments, **named)


TORCH = Patches(
    "torch",
    Patch(_OF_TORCH, "_jit_compile", _torch_load),
    Patch(_OF_TORCH, "_write_ninja_file_and_build_library", _torch_library),
    Patch(_OF_TORCH, "verify_ninja_availability", _torch_check),
    Patch(_OF_TORCH, "get_compiler_abi_compatibility_and_version", _torch_check),
    Patch(_OF_TORCH, "_run_ninja_build", _torch_ninja),
)
TVM_FFI = Patches("TVM FFI", Patch("tvm_ffi.cpp.extension", "build_ninja", _tvm_ffi_ninja))
FLASHINFER = Patches("FlashInfer", Patch("flashinfer.jit.core", "run_ninja", _flashinfer_ninja))
