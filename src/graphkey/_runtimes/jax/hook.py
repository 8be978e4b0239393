"""Everything of JAX's that graphkey replaces."""

import functools
import inspect
import os
import sys
from typing import Any

import jax
from jax._src import source_info_util

from graphkey import plugin
from graphkey._runtimes.jax import lowering, modules, saving
from graphkey._runtimes.jax.job import XlaJob
from graphkey._runtimes.jax.library import RUNTIME
from graphkey.plugin import Patch, Patches, Subject, check_version, intercept

OLDEST, NEWEST = "0.9", "0.12"
_signature = functools.cache(inspect.signature)


def install() -> None:
    is_listed = check_version("jax", jax.__version__, OLDEST, NEWEST, checked_by="jax")
    PATCHES.install()
    # Once the program has had JAX, there is no quick way to tell what it has changed there.
    if is_listed and getattr(jax.__spec__, "_initializing", False):
        source_info_util.register_exclusion(os.path.dirname(os.path.dirname(plugin.__file__)))
        PATCHES.install("short keys")
        RUNTIME.changes.watch()


def _compile(plain: Any, *arguments: Any, **named: Any) -> Any:
    def job() -> XlaJob:
        return XlaJob(_signature(plain).bind(*arguments, **named).arguments)

    def own_call() -> Any:
        given = {name: modules.lowered(value) for name, value in named.items()}
        return plain(*map(modules.lowered, arguments), **given)

    return intercept(job, own_call, Subject("a computation", "jax"))


def _lower(plain: Any, module_name: str, jaxpr: Any, **named: Any) -> Any:
    # Only this caller hands the module to nobody but the functions below.
    if sys._getframe(2).f_code.co_name != "_cached_lowering_to_hlo":
        return plain(module_name, jaxpr, **named)
    return lowering.lower(plain, module_name, jaxpr, named)


def _is_large(plain: Any, module: Any) -> Any:
    deferred = modules.deferred_by(module)
    return lowering.is_large(deferred) if deferred else plain(module)


def _module_of(plain: Any, computation: Any) -> Any:
    return modules.lowered(plain(computation))


def _hand_out(plain: Any, stage: Any, lowering: Any, *rest: Any, **named: Any) -> Any:
    """The program has called `lower`. Its settings may be others when it looks at the result."""
    modules.lowered(getattr(lowering, "_hlo", None))
    return plain(stage, lowering, *rest, **named)


PATCHES = Patches(
    "JAX",
    Patch("jax._src.compiler", "compile_or_get_cached", _compile),
    Patch("jax._src.lib", "xla_client.LoadedExecutable.serialize", saving.serialize),
    Patch("jax._src.lib", "xla_client.Client.serialize_executable", saving.serialize),
    Patch("jax._src.compiler", "use_detailed_logging", _is_large, "short keys"),
    Patch("jax._src.interpreters.pxla", "MeshComputation.stablehlo", _module_of, "short keys"),
    Patch("jax._src.stages", "Lowered.__init__", _hand_out, "short keys"),
    Patch("jax._src.interpreters.mlir", "lower_jaxpr_to_module", _lower, "short keys"),
)
