"""Spares JAX the lowering of a jaxpr that this machine has lowered before.

A note leads from the jaxpr's short key to the summary of its module, which is all that the
executable's key needs.
"""

import copy
import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

from jax._src import compiler, config
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir

from graphkey._runtimes.jax import jaxprs
from graphkey._runtimes.jax.library import RUNTIME
from graphkey._runtimes.jax.modules import Deferred, Summary, summary_of
from graphkey.plugin import Cause, UncacheableError, interruptible, one_line
from graphkey.plugin.code import Notes, noted_warnings

# With any of these the program asks to see a lowering, or for its places in the source.
_SHOWING = """jax_log_compiles jax_explain_cache_misses jax_no_tracing jax_dump_ir_to
    jax_enable_pgle jax_compilation_cache_include_metadata_in_key""".split()
# XLA knows these custom calls itself. Another's rule may have had to register or start something.
_BUILT_IN = ("Sharding", "SPMD", "TopK", "ApproxTopK", "mhlo.", "stablehlo.", "annotate_device")
_log = logging.getLogger("graphkey")
_noting = threading.Lock()
_changed: list[str] = []  # JAX's caches keep the effect of a patch that has been taken out again


@interruptible
def lower(plain: Callable[..., Any], name: str, jaxpr: Any, named: dict[str, Any]) -> Any:
    """As JAX's `lower_jaxpr_to_module`, but it may give a stand-in for the module."""
    call = functools.partial(plain, name, jaxpr, **named)
    try:
        if (notes := Notes.if_usable()) is None:
            raise UncacheableError("no notes are kept", Cause.OPTIONS)
        _check_is_ordinary(named)
        subject = "jaxpr " + jaxprs.short_key({"name": name, "jaxpr": jaxpr, **named})
        known = notes.get(subject)
        if known and not notes.are_doubted:
            # JAX keeps the result for as long as the jaxpr lives, so that must not hold the jaxpr.
            return _deferred(known, functools.partial(plain, name, copy.copy(jaxpr), **named))
    except Exception as error:
        _log.debug("%s is lowered: %s", name, one_line(error))
        notes = None
    return call() if notes is None else _lower_and_note(call, notes, subject, known)


def _check_is_ordinary(named: dict[str, Any]) -> None:
    _changed.extend(each.place for each in (() if _changed else RUNTIME.changes.found()))
    if _changed:
        raise UncacheableError(f"the program has changed `{_changed[0]}`", Cause.CODE)
    if named["lowering_parameters"] != mlir.LoweringParameters():
        raise UncacheableError("it is to be exported, or has rules of its own", Cause.OPTIONS)
    settings = config.config._value_holders
    if asked := [name for name in _SHOWING if name in settings and settings[name].value]:
        raise UncacheableError(f"{asked[0]} is set", Cause.OPTIONS)


def _deferred(known: list[Any], call: functools.partial[Any]) -> Any:
    *summary, operations = known
    module = Deferred(Summary(*summary), operations, lambda: call().module)
    shapes = mlir.ShapePolyLoweringState((), tuple(call.keywords["platforms"]))
    return mlir.LoweringResult(module.stand_in(), [], [], shapes)


def _lower_and_note(call: Callable[[], Any], notes: Notes, subject: str, known: Any) -> Any:
    if not _noting.acquire(blocking=False):
        return call()
    try:
        with noted_warnings() as warnings:
            result = call()
    finally:
        _noting.release()
    try:
        note = None if warnings else _note_of(result)
    except Exception as error:
        _log.debug("a lowering is not noted: %s", one_line(error))
        note = None
    if known and known != note:
        _log.warning("%s: JAX now lowers it otherwise", known[0])
    if known != note:
        notes.put(subject, note)
    return result


def _note_of(result: Any) -> list[Any] | None:
    """None unless the module is all that came of the lowering."""
    if result.keepalive or result.host_callbacks or result.shape_poly_state.uses_dim_vars:
        return None
    names, targets = [], []

    def look_at(operation: Any) -> Any:
        names.append(operation.name)
        if names[-1] == "stablehlo.custom_call":
            targets.append(operation.attributes["call_target_name"].value)
        return ir.WalkResult.ADVANCE

    result.module.operation.walk(look_at)
    if not all(each.startswith(_BUILT_IN) for each in targets):
        return None
    return [*summary_of(result.module), len(names)]


def is_large(module: Deferred) -> bool:
    """As JAX's `use_detailed_logging` tells it."""
    return bool(module.operations > compiler._COMPILER_DETAILED_LOGGING_MIN_OPS.value)
