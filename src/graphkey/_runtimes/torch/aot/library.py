"""Calls the shared library that AOTInductor made."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from graphkey.plugin import usable_cores

PACKAGE, LIBRARY = "model.pt2", "model.so"
Run = Callable[[list[Any]], list[Any]]
_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_unwrap = ctypes.PYFUNCTYPE(_POINTER, ctypes.py_object, _POINTER)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_wrap = ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER, _POINTER, _POINTER)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def load_package(folder: Path, device: int) -> Any:
    """The public loader would import Inductor, and run the C++ compiler to describe the CPU."""
    return torch._C._aoti.AOTIModelPackageLoader(str(folder / PACKAGE), "model", False, 1, device)


def load_library(folder: Path, device: int) -> Run:
    """torch's own runners hold the GIL. Only they can call a GPU, or an operator that has no C API.

    The calls of the latter kind are listed in a file beside the library.
    """
    if not (library := folder / LIBRARY).exists():
        return _one_at_a_time(load_package(folder, device).boxed_run)
    if library.with_suffix(".json").exists():
        return _one_at_a_time(torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run)
    return _WithoutTheGil(library)


def _one_at_a_time(run: Run) -> Run:
    """A second caller would wait inside, with the GIL that an operator of the first one needs."""
    lock = threading.Lock()

    def locked(inputs: list[Any]) -> list[Any]:
        with lock:
            return run(inputs)

    return locked


class _WithoutTheGil:
    def __init__(self, path: Path) -> None:
        library, self._container, outputs = ctypes.CDLL(str(path)), _POINTER(), _SIZE()
        if library.AOTInductorModelContainerCreateWithDevice(
            ctypes.byref(self._container), _SIZE(usable_cores()), b"cpu", None
        ):
            raise RuntimeError("AOTInductor's library did not start")
        weakref.finalize(
            self, library.AOTInductorModelContainerDelete, self._container
        ).atexit = False
        library.AOTInductorModelContainerGetNumOutputs(self._container, ctypes.byref(outputs))
        self._outputs, self._run = outputs.value, library.AOTInductorModelContainerRun
        self._run.argtypes = [_POINTER, _POINTER, _SIZE, _POINTER, _SIZE, _POINTER, _POINTER]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(inputs)  # the library's now
        given = (_POINTER * len(handles))(*[_unwrap(each, None) for each in handles])
        made = (_POINTER * self._outputs)()
        if self._run(self._container, given, len(given), made, len(made), None, None):
            raise RuntimeError("AOTInductor's code failed")
        take = torch._C._aoti.alloc_tensor_by_stealing_from_void_ptr
        return [take(_wrap(each, None, None)) if each else None for each in made]
