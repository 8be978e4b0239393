"""Replaces the one function through which JAX has XLA compile anything."""

import functools
import inspect
from typing import Any

import jax

from graphkey._runtimes.jax import saving
from graphkey.plugin import Patch, Patches, Subject, check_version, intercept

OLDEST, NEWEST = "0.9", "0.12"
_signature = functools.cache(inspect.signature)


def install() -> None:
    check_version("jax", jax.__version__, OLDEST, NEWEST)
    PATCHES.install()


def _compile(plain: Any, *arguments: Any, **named: Any) -> Any:
    def job() -> Any:
        from graphkey._runtimes.jax.job import XlaJob

        return XlaJob(_signature(plain).bind(*arguments, **named).arguments)

    return intercept(job, lambda: plain(*arguments, **named), Subject("a computation", "jax"))


PATCHES = Patches(
    "JAX",
    Patch("jax._src.compiler", "compile_or_get_cached", _compile),
    Patch("jax._src.lib", "xla_client.LoadedExecutable.serialize", saving.serialize),
    Patch("jax._src.lib", "xla_client.Client.serialize_executable", saving.serialize),
)
