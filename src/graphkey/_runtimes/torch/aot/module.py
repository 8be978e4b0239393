"""`graphkey.torch.compile`: export a module, and bind cached code to its weights."""

import contextlib
import inspect
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graphkey import plugin
from graphkey._base.errors import UsageError
from graphkey._base.resources import collector_paused
from graphkey._base.settings import Settings
from graphkey._core.process import ProcessCache
from graphkey._core.start import start
from graphkey._models.caching.job import ModelJob
from graphkey._models.caching.result import Result
from graphkey._models.caching.served import Served
from graphkey._runtimes.torch.aot.backend import Inductor
from graphkey._runtimes.torch.aot.code import Code
from graphkey._runtimes.torch.aot.job import ModuleJob
from graphkey._runtimes.torch.aot.program import Program, Unsuited
from graphkey._runtimes.torch.aot.tensors import is_dense, is_lazy, is_plain, overlap
from graphkey._runtimes.torch.aot.weights import LiveWeights
from graphkey._runtimes.torch.pt2.memory import serialize
from graphkey.plugin import Outcome, Request, Source, Transient, one_line


class CompiledModule:
    """Call it as the module. `cache_result` says how it started."""

    def __init__(
        self, module: Any, job: ModelJob, outcome: Outcome[Any], example: tuple[Any, Any]
    ) -> None:
        self.cache_result: Result = Served(job, outcome).result()
        self.__signature__ = inspect.signature(module.forward)
        self._module, self._job = module, job
        self._awaited = outcome.key if outcome.name == "pending" else None
        self._program = outcome.value if isinstance(outcome.value, Program) else None
        self._weights = self._program and LiveWeights(module, self._program.graph)
        self._positional, self._keywords = len(example[0]), list(example[1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._awaited and self._job.cache.is_built(self._awaited):
            self._change_over()
        program, weights = self._program, self._weights
        if not (program and program.code and weights) or (
            torch.is_grad_enabled() and _needs_gradients(args, kwargs)
        ):
            return self._module(*args, **kwargs)
        as_exported = len(args) == self._positional and list(kwargs) == self._keywords
        leaves = program.flattened(
            *((args, kwargs) if as_exported else self._as_exported(args, kwargs))
        )
        with contextlib.suppress(Unsuited):
            return program.nested(program.call_code(weights.now(), leaves))
        with torch.no_grad():
            return self._module(*args, **kwargs)

    def _change_over(self) -> None:
        entry, self._awaited = self._job.cache.entry(self._awaited or ""), None
        if entry and self._program:
            with contextlib.suppress(Exception):  # the module goes on as it has
                self._program.use(Code(Path(entry.artifact), entry.manifest.details))

    def _as_exported(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Gives by name what can be, fills in defaults, and leaves out those that were spelled."""
        parameters = self.__signature__.parameters
        if any(
            each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in parameters.values()
        ):
            return args, kwargs
        try:
            self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise UsageError(f"the module cannot be called so: {error}.") from None
        given = dict(zip(parameters, args, strict=False)) | kwargs
        exported = [*list(parameters)[: self._positional], *self._keywords]
        defaults = {
            name: each.default
            for name, each in parameters.items()
            if each.default is not each.empty
        }
        given = {name: defaults[name] for name in exported if name in defaults} | given
        return (), {
            name: value
            for name, value in given.items()
            if name in exported or name not in defaults or value is not defaults[name]
        }


def compile(
    module: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    options: Mapping[str, Any] | None = None,
) -> CompiledModule:
    """Compile a module for inference, or find its code in the cache, whatever its weights.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`, and `options` are
    Inductor's settings. If the module cannot be compiled, the result runs it as it is.
    """
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"compile takes a torch.nn.Module, not a {type(module).__name__}.")
    if not isinstance(args, tuple | list):
        raise UsageError("args is a tuple of the module's arguments, as in (x,).")
    began, backend = time.perf_counter(), Inductor()
    example, name = (tuple(args), dict(kwargs or {})), type(module).__name__
    settings = backend.parse_options(options or {}).settings
    job = ModelJob(Request(Source(name, b""), None), backend)
    try:
        cache = ProcessCache.of(Settings.load())
        backend.version()
        job = _exported(module, *example, dynamic_shapes, settings)
        outcome: Outcome[Any] = start(job, job.plain, cache)
    except Exception as error:
        outcome = plugin.report_failure(error, module, job.subject, began)
    return CompiledModule(
        module, job, outcome._replace(seconds=time.perf_counter() - began), example
    )


def _exported(
    module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, settings: dict[str, Any]
) -> ModuleJob:
    with collector_paused():
        try:
            with torch.no_grad():
                exported = torch.export.export(
                    module, *_as_examples(module, args, kwargs), dynamic_shapes=dynamic_shapes
                )
        except Exception as error:
            reason = f"the module does not export: {type(error).__name__}: {one_line(error, 300)}"
            raise Transient("not exported", reason, warn=True) from error
        source = serialize(exported)
        source.name = type(module).__name__
        return ModuleJob(source, settings)


def _as_examples(module: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The code is for any tensor of a type and shape, so an example's oddities are taken off it.

    Given one memory twice, export would read both from one place, and ignore the other.
    """
    seen = [each for each in (*module.parameters(), *module.buffers()) if is_plain(each)]

    def ordinary(tensor: Any) -> Any:
        if not is_plain(tensor):
            raise ValueError(f"an example is a {type(tensor).__name__}, or not a dense array")
        if not is_dense(tensor.shape, tensor.stride()):
            tensor = tensor.contiguous()
        if is_lazy(tensor) or tensor.storage_offset() or any(overlap(tensor, x) for x in seen):
            tensor = tensor.detach().clone()
        seen.append(tensor)
        return tensor

    return pytree.tree_map_only(torch.Tensor, ordinary, (args, kwargs))  # type: ignore[no-any-return]


def _needs_gradients(args: Any, kwargs: Any) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in pytree.tree_leaves((args, kwargs)))
