"""While an artifact is in use on a thread, it stands in for the folders of PyTorch's own caches.

PyTorch still makes the keys, checks the guards and loads the code. On any other thread, and at any
other time, each function that is replaced here does what it did.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphkey._runtimes.torch.inductor import gpu, own_keys, tuning
from graphkey._runtimes.torch.inductor.artifact import AUTOGRAD, GRAPH, KERNEL, thread
from graphkey.plugin import Patch, Patches, hex_digest

COMPILING = "compiling"  # the stage that imports all of Inductor, which a load does not need
_CODE, _AUTOGRAD = "torch._inductor.codecache", "torch._functorch._aot_autograd.autograd_cache"


def _codegen(original: Any, *arguments: Any, **named: Any) -> Any:
    if thread.artifact:
        thread.artifact.compiles += 1
    return original(*arguments, **named)


def _candidates(original: Any, cache: Any, local: bool, remote: Any, key: str) -> Iterator[Any]:
    if thread.artifact is None:
        return original(cache, local, remote, key)  # type: ignore[no-any-return]
    kind = AUTOGRAD if cache.__name__ == "AOTAutogradCache" else GRAPH
    return ((made, content, True) for made, content in thread.artifact.pickles(kind, key))


def _write_graph(original: Any, key: str, content: bytes) -> None:
    if thread.artifact is None:
        return original(key, content)  # type: ignore[no-any-return]
    return thread.artifact.add_pickle(GRAPH, key, content)


def _write_autograd(original: Any, key: str, content: bytes) -> None:
    awaited, thread.after_backward = thread.after_backward, None
    if awaited and awaited[0].autograd_key == key:
        awaited[0].add_pickle(AUTOGRAD, key, content)
        awaited[1]()
    elif thread.artifact:
        thread.artifact.add_pickle(AUTOGRAD, key, content)
    else:
        original(key, content)


def _load_library(original: Any, cache: Any, *arguments: Any, **named: Any) -> Callable[[], Any]:
    """Inductor would ask the C++ compiler and try the CPU, only to learn the library's name."""
    is_being_tuned = cache.__name__ == "CppCodeCache"
    if (artifact := thread.artifact) is None or is_being_tuned:
        return original(cache, *arguments, **named)  # type: ignore[no-any-return]
    given = inspect.signature(original).bind(cache, *arguments, **named).arguments
    told = {name: value for name, value in given.items() if name not in ("cls", "submit_fn")}
    digest = hex_digest(ascii((cache.__name__, sorted(told.items()))).encode())[:40]
    name = f"{KERNEL}-{digest}{'.pyd' if os.name == 'nt' else '.so'}"
    if path := artifact.file(name):
        with contextlib.suppress(ImportError, OSError):  # the cache's disk may not allow code
            _allow_matrix_instructions()
            library = cache._load_library(path, f"c{artifact.kernel_stamp[:12]}{digest}")
            return lambda: library
    # Inductor's own name for it leaves out the CPU and the compiler, so its folder may be stale.
    told["main_code"] += f"\n// {artifact.kernel_stamp}\n"
    built = original(cache, submit_fn=given.get("submit_fn"), **told)

    def result() -> Any:
        library = built()
        if path is None:
            artifact.added[name] = library.__file__
        return library

    return result


@functools.cache
def _allow_matrix_instructions() -> None:
    """Linux must be asked for AMX, which Inductor does while it tries the CPU."""
    if torch.cpu._is_amx_tile_supported():
        torch.cpu._init_amx()


PATCHES = Patches(
    "torch",
    Patch(_CODE, "GuardedCache.iterate_over_candidates", _candidates),
    Patch(_CODE, "CppCodeCache.load_async", _load_library),
    Patch(_CODE, "FxGraphHashDetails.__init__", own_keys.hash_details, COMPILING),
    Patch(_CODE, "FxGraphCache.prepare_key", own_keys.graph_key, COMPILING),
    Patch(_CODE, "FxGraphCache._write_to_local_cache", _write_graph, COMPILING),
    Patch(_CODE, "torch_key", own_keys.torch_key),
    Patch("torch._inductor.async_compile", "torch_key", own_keys.torch_key),
    Patch("torch.utils._triton", "triton_hash_with_backend", own_keys.triton_hash),
    Patch(_AUTOGRAD, "autograd_cache_key", own_keys.autograd_key, COMPILING),
    Patch(_AUTOGRAD, "check_node_safe", own_keys.check_node, COMPILING),
    Patch(_AUTOGRAD, "AOTAutogradCache._write_to_local_cache", _write_autograd, COMPILING),
    Patch("torch._ops", "HigherOrderOperator.cacheable", own_keys.is_cacheable, COMPILING),
    Patch("torch._inductor.compile_fx", "fx_codegen_and_compile", _codegen, COMPILING),
    Patch("torch._inductor.triton_bundler", "TritonBundler.collect", gpu.bundle, COMPILING),
    Patch("torch._inductor.async_compile", "AsyncCompile.triton", tuning.note_kernel),
    Patch("torch._inductor.runtime.autotune_cache", "AutotuneCache.save", tuning.save),
)
