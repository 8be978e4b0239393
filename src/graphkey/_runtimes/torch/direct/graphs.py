"""Finds a graph's entry, and loads its code with no trace, and so without most of Inductor."""

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from graphkey._base.hardware import has_baseline
from graphkey._core.process import ProcessCache
from graphkey._core.start import look_up
from graphkey._runtimes.torch import context, machine, modes, operators
from graphkey._runtimes.torch.direct import hook, imports
from graphkey._runtimes.torch.inductor import hook as inductors_hook
from graphkey._runtimes.torch.inductor import tuning
from graphkey._runtimes.torch.inductor.artifact import AUTOGRAD, GRAPH, Artifact
from graphkey._runtimes.torch.inductor.key import kernel_stamp
from graphkey._runtimes.torch.library import RUNTIME
from graphkey._store.manifest import without_free_text
from graphkey.plugin import (
    Cause,
    Conditions,
    Entry,
    IndexedJob,
    Key,
    Mismatch,
    Reason,
    Subject,
    UncacheableError,
    hex_digest,
)
from graphkey.plugin.code import OTHER_COMPILER

# Generated code imports all of Inductor's lowerings by this line, for a few of torch's functions.
_HEAVY_IMPORT = "from torch._inductor.select_algorithm import extern_kernels\n"
_ALIGN = "from torch._inductor.{} import _align as align\n"  # and its code generator by this one
_DEFINED_BY_INDUCTOR = re.compile(
    r"torch\.ops\.(inductor\.(?!_alloc_from_pool)|prims\.inductor|_quantized\.)|inductor_ops\.\w+\("
)
_ORDER = "option attention order"
_GONE = Reason("graph", "its graph has no entry for this machine and compiler")


class Graph(NamedTuple):
    """How a candidate finds its graph's code, on any machine."""

    key: dict[str, str | None]  # how the graph's cheap key differs from the frame's options
    guards: str
    autograd: str  # PyTorch's key for its result, inside the entry
    brought: dict[str, str]
    can_be_portable: bool
    has_attention: bool  # on a GPU


def graph_of(job: Any, options: dict[str, str], guards: str) -> Graph:
    """`options` are those of the frame. A compile adds to them, the same each time."""
    own = {n: text for n, text in job.key.components.items() if not n.startswith("target ")}
    differing = {n: own.get(n) for n in {**options, **own} if own.get(n) != options.get(n)}
    del differing["namespace"]
    has_reordered = differing.pop(_ORDER, None) is not None
    names = (getattr(node.target, "__name__", "") for node in job.call.nodes())
    names_attention = any("attention" in name and "flex" not in name for name in names)
    has_attention = has_reordered or (names_attention and "cuda" in own["devices"])
    texts = {name: text for name, text in differing.items() if text is not None}
    if lost := texts.items() - without_free_text(texts).items():
        raise UncacheableError(
            f"its {min(lost)[0]} is another while its graph is compiled", Cause.STATE
        )
    portable = job.can_be_portable
    artifact = job.artifact
    return Graph(
        differing, guards, artifact.autograd_key, artifact.brought, portable, has_attention
    )


def load_graph(graph: Graph, options: dict[str, str], subject: Subject, cache: ProcessCache) -> Any:
    """Raises Mismatch."""
    job = _StoredGraph(graph, options, subject)
    if (found := look_up(job, cache)) is None:
        raise Mismatch(job.refusal)
    return found.value


def bound(loaded: Callable[[list[Any]], Any], held: list[Any]) -> Callable[..., Any]:
    def forward(*inputs: Any) -> Any:
        return loaded([*held, *inputs])

    return forward


def check_brought(graph: Graph) -> None:
    """Raises Mismatch unless its custom operators and subclasses would be traced as they were."""
    for name, digest in graph.brought.items():
        try:
            same = operators.digests_of({name: _by_name(*name.split())})[name] == digest
        except (UncacheableError, AttributeError, KeyError):
            same = False
        if not same:
            raise Mismatch(Reason("operators", f"the {name.replace('::', '.')} changed"))


def _by_name(kind: str, place: str, name: str = "") -> Any:
    if kind == "class":
        return functools.reduce(getattr, name.split("."), sys.modules[place])
    path = [*place.replace("::", ".").split("."), "default"][:3]
    return functools.reduce(getattr, path, torch.ops)


class _StoredGraph(IndexedJob[Callable[..., Any]]):
    """It is only ever looked up."""

    runtime = RUNTIME

    def __init__(self, graph: Graph, options: dict[str, str], subject: Subject) -> None:
        self._graph, self._options, self.subject = graph, options, subject
        needs_none = machine.is_only_for_gpus(str(graph.key["devices"]).split())
        self._compiler, self.refusal = None if needs_none else machine.compiler(), _GONE

    def cheap_key(self) -> Key:
        merged = self._options | self._graph.key
        if self._graph.has_attention:
            modes.settle_attention_order()
            merged |= {_ORDER: modes.attention_order()}
        components = {name: text for name, text in merged.items() if text is not None}
        is_asked_for = self.cache.settings.target == "portable"
        portable = is_asked_for and self._graph.can_be_portable and has_baseline()
        self._key = Key(
            components | context.target(components["devices"].split(), portable=portable)
        )
        return self._key

    def why_not(self, conditions: Conditions) -> Reason | None:
        if self._compiler not in (None, conditions["toolchain"]):
            return OTHER_COMPILER
        # The frame's guards hold all that this very code assumes of sizes.
        return None if conditions["guards"] == self._graph.guards else _GONE

    def build(self, draft: Any) -> Any:
        raise UncacheableError(_GONE.text, Cause.RUNTIME)

    def load(self, entry: Entry) -> Callable[..., Any]:
        import torch._inductor.async_compile
        from torch._inductor.cudagraph_utils import BoxedDeviceIndex
        from torch._inductor.utils import BoxedBool
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        inductors_hook.PATCHES.install()
        hook.PATCHES.install(hook.LOADING)
        imports.put_off()
        (artifact := _LightArtifact(kernel_stamp(self._key, self._compiler))).fill_from(entry)
        tuning.restore(artifact)
        if (found := next(artifact.pickles(AUTOGRAD, self._graph.autograd), None)) is None:
            self.refusal = Reason("backward", "its backward graph has not been compiled yet")
            raise Mismatch(self.refusal)
        made, recorded = found[0], BoxedBool(torch._inductor.config.triton.cudagraphs)
        made.guards_expr = None
        tracing = torch._guards.TracingContext(
            torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
        )
        how = {"cudagraphs": recorded, "boxed_forward_device_index": BoxedDeviceIndex(None)}
        with (
            artifact.in_use(),
            torch._guards.tracing(tracing),
            torch._inductor.config.patch(fx_graph_cache=True),
        ):
            return made.wrap_post_compile([], made.sanitized_aot_config, how)  # type: ignore[no-any-return]


class _LightArtifact(Artifact):
    def pickles(self, kind: str, key: str = "") -> Iterator[tuple[Any, bytes]]:
        for made, content in super().pickles(kind, key):
            if kind == GRAPH and (light := _lightened(made)):
                made.source_code = light
                made.cache_key = f"c{hex_digest(light.encode())[:51]}"  # its file's name
            yield made, content


def _lightened(made: Any) -> str:
    """Its code without the slow imports, if it needs nothing that they define."""
    code: str = made.source_code
    kernels = getattr(made, "kernels_of_torch", None)
    if kernels is None or _DEFINED_BY_INDUCTOR.search(code):
        importlib.import_module("torch._inductor.compile_fx")
        return ""
    named = ", ".join(f"{name}=torch.{name}" for name in kernels)
    code = code.replace(
        _HEAVY_IMPORT, f"import types; extern_kernels = types.SimpleNamespace({named})\n", 1
    )
    heavy, light = map(_ALIGN.format, ("codegen.memory_planning", "utils"))
    return code.replace(heavy, light, 1)
