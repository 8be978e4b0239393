"""Everything of Numba's that graphkey replaces."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core import bytecode, entrypoints
from numba.core.compiler_lock import global_compiler_lock

from graphkey._runtimes.numba import classes, depth, embedding, history, inspecting, starting
from graphkey._runtimes.numba.job import LoopJob
from graphkey._runtimes.numba.library import RUNTIME
from graphkey._runtimes.numba.request import Request, declared
from graphkey.plugin import Patch, Patches, Subject, check_version, intercept

OLDEST, NEWEST = "0.63", "0.68"
_CORE, _UFUNC = "numba.core.", "numba.np.ufunc."


def install() -> None:
    check_version("numba", numba.__version__, OLDEST, NEWEST, checked_by="numba")
    RUNTIME.changes.watch()
    with RUNTIME.changes.by_the_library():
        PATCHES.install()
        _number_functions_apart()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_number_functions_apart)


def _number_functions_apart() -> None:
    """A symbol has its function's number. From 1 on, two processes' code would share symbols."""
    bytecode.FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(7)))


def _through_cache(request: Request) -> Any:
    def start(call: Callable[[], Any]) -> Any:
        if history.is_a_detail(request.function):
            return call()
        return starting.start(request._replace(call=call))

    entrypoints.init_all()  # as a compile does. What other packages change there is theirs.
    with global_compiler_lock, RUNTIME.changes.by_the_library():
        return depth.with_room(start, request.call)


def _compile_function(plain: Any, dispatcher: Any, sig: Any) -> Any:
    call = functools.partial(plain, dispatcher, sig)
    if type(dispatcher) is not numba.core.registry.CPUDispatcher:
        return call()
    request = Request(dispatcher, dispatcher.py_func, sig, call, (dispatcher,))
    with global_compiler_lock:
        if not dispatcher._can_compile:
            return call()
        if tuple(request.types[0]) not in dispatcher.overloads:
            return _through_cache(request)
        history.note_call(history.Call.of(dispatcher, sig))
        return call()


def _compile_ufunc(plain: Any, dispatcher: Any, sig: Any, flags: Any, locals: Any) -> Any:
    call = functools.partial(plain, dispatcher, sig, flags, locals)
    how = dispatcher, flags, declared(locals)
    return _through_cache(Request(dispatcher, dispatcher.py_func, sig, call, how, "cache"))


def _compile_callback(plain: Any, callback: Any) -> Any:
    call, function = functools.partial(plain, callback), callback._pyfunc
    compiler = callback._compiler
    options = compiler.targetoptions, declared(compiler.locals), compiler.pipeline_class
    how = "cfunc", function, *options
    return _through_cache(Request(callback, function, callback._sig, call, how))


def _compile_loop(plain: Any, wrapper: Any, wrapper_name: str) -> Any:
    call = functools.partial(plain, wrapper, wrapper_name)
    if wrapper.is_parfors or wrapper.fndesc.mangled_name not in history.symbols:
        return call()
    request = Request(wrapper, wrapper.py_func, None, call, (wrapper_name,), "cache")
    with global_compiler_lock, RUNTIME.changes.by_the_library():
        subject = Subject(wrapper.py_func.__qualname__, "numba")
        return intercept(lambda: LoopJob(request), call, subject)


def _describe_generator(plain: Any, kind: Any, func_ir: Any, fndesc: Any, *rest: Any) -> Any:
    """Only an address tells its symbol from another's, and two processes may have the same."""
    described = plain(kind, func_ir, fndesc, *rest)
    described.mangled_name += f".{fndesc.uid}"
    return described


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
    Patch(_CORE + "generators", "GeneratorDescriptor.from_generator_fndesc", _describe_generator),
    Patch(_CORE + "dispatcher", "Dispatcher.enable_caching", _enable_own_cache),
    Patch(_UFUNC + "ufuncbuilder", "UFuncDispatcher.enable_caching", _enable_own_cache),
    Patch(_CORE + "ccallback", "CFunc.enable_caching", _enable_own_cache),
    Patch(_UFUNC + "wrappers", "GufWrapperCache", _own_loop_cache),
    Patch(_CORE + "types.misc", "ClassType.__init__", classes.make_class_type),
    Patch(_CORE + "types.misc", "DeferredType.__init__", classes.make_deferred_type),
    Patch(_CORE + "base", "BaseContext.add_dynamic_addr", classes.add_address),
    Patch(_CORE + "serialize", "dumps", embedding.dumps),
    *(
        Patch(_CORE + "dispatcher", f"Dispatcher.{name}", inspecting.of_a_dispatcher)
        for name in inspecting.METHODS
    ),
)
