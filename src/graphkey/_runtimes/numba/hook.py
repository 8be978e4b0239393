"""Everything of Numba's that graphkey replaces."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core import bytecode, sigutils
from numba.core.compiler_lock import global_compiler_lock

from graphkey._runtimes.numba import embedding, history, inspecting
from graphkey.plugin import Patch, Patches, Subject, check_version, intercept

OLDEST, NEWEST = "0.63", "0.68"
_CORE, _UFUNC = "numba.core.", "numba.np.ufunc."


def install() -> None:
    check_version("numba", numba.__version__, OLDEST, NEWEST)
    PATCHES.install()
    _number_functions_apart()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_number_functions_apart)


def _number_functions_apart() -> None:
    """A symbol has its function's number. From 1 on, two processes' code would share symbols."""
    bytecode.FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(7)))


def _through_cache(
    kind: str, owner: Any, function: Any, call: Callable[[], Any], *given: Any
) -> Any:
    def job() -> Any:
        from graphkey._runtimes.numba import job

        return getattr(job, kind)(owner, function, call, *given)

    def plainly() -> Any:
        result = call()  # a compile that fails leaves no code, and Numba may well go on
        history.note_unknown(function)
        return result

    with global_compiler_lock:
        return intercept(job, plainly, Subject(function.__qualname__, "numba"))


def _compile_function(plain: Any, dispatcher: Any, sig: Any) -> Any:
    call, function = functools.partial(plain, dispatcher, sig), dispatcher.py_func
    if type(dispatcher) is not numba.core.registry.CPUDispatcher or history.is_a_detail(function):
        return call()
    with global_compiler_lock:
        if (
            not dispatcher._can_compile
            or tuple(sigutils.normalize_signature(sig)[0]) in dispatcher.overloads
        ):
            return call()
        return _through_cache("FunctionJob", dispatcher, function, call, sig)


def _compile_ufunc(plain: Any, dispatcher: Any, sig: Any, flags: Any, locals: Any) -> Any:
    call = functools.partial(plain, dispatcher, sig, flags, locals)
    if history.is_a_detail(dispatcher.py_func):
        return call()
    return _through_cache("UfuncJob", dispatcher, dispatcher.py_func, call, sig, flags, locals)


def _compile_callback(plain: Any, callback: Any) -> Any:
    call = functools.partial(plain, callback)
    return _through_cache("CallbackJob", callback, callback._pyfunc, call)


def _compile_loop(plain: Any, wrapper: Any, wrapper_name: str) -> Any:
    call = functools.partial(plain, wrapper, wrapper_name)
    if wrapper.is_parfors or wrapper.fndesc.mangled_name not in history.symbols:
        return call()
    return _through_cache("LoopJob", wrapper, wrapper.py_func, call, wrapper_name)


def _enable_own_cache(plain: Any, owner: Any) -> None:
    """Numba raises if it has no folder to write to, as in a read-only installation."""
    with contextlib.suppress(RuntimeError):
        plain(owner)


def _own_loop_cache(plain: Any, py_func: Any) -> Any:
    """What it has calls the symbol of an earlier compile, which need not be the one in use."""
    return numba.core.caching.NullCache()


PATCHES = Patches(
    "Numba",
    Patch(_CORE + "dispatcher", "Dispatcher.compile", _compile_function),
    Patch(_UFUNC + "ufuncbuilder", "UFuncDispatcher._compile_core", _compile_ufunc),
    Patch(_CORE + "ccallback", "CFunc.compile", _compile_callback),
    Patch(_UFUNC + "wrappers", "_GufuncWrapper._compile_wrapper", _compile_loop),
    Patch(_CORE + "dispatcher", "Dispatcher.enable_caching", _enable_own_cache),
    Patch(_UFUNC + "ufuncbuilder", "UFuncDispatcher.enable_caching", _enable_own_cache),
    Patch(_CORE + "ccallback", "CFunc.enable_caching", _enable_own_cache),
    Patch(_UFUNC + "wrappers", "GufWrapperCache", _own_loop_cache),
    Patch(_CORE + "serialize", "dumps", embedding.dumps),
    Patch(_CORE + "ccallback", "CFunc.inspect_llvm", inspecting.of_a_callback),
    *(
        Patch(_CORE + "dispatcher", f"Dispatcher.{name}", inspecting.of_a_dispatcher)
        for name in inspecting.METHODS
    ),
)
