"""The backend protocol for AOTInductor."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from graphkey._base.hardware import on_baseline
from graphkey._models.backends.request import check_inputs
from graphkey._models.backends.required import Details
from graphkey._runtimes.torch import configuration, machine, modes, release
from graphkey._runtimes.torch.aot import operators
from graphkey._runtimes.torch.aot.code import Code
from graphkey._runtimes.torch.aot.inputs import torch_dtype
from graphkey._runtimes.torch.aot.library import PACKAGE, load_package
from graphkey._runtimes.torch.aot.program import Graph, Program
from graphkey._runtimes.torch.extensions import has_foreign_decompositions, keyed_extensions
from graphkey._runtimes.torch.patched import has_patched_operators
from graphkey._runtimes.torch.pt2.effects import KNOWN_DOMAINS
from graphkey._runtimes.torch.pt2.interface import Interface
from graphkey._runtimes.torch.pt2.symbols import Symbols, compiled
from graphkey.plugin import Backend, Cause, Request, UncacheableError, float_mode
from graphkey.plugin.code import NO_TOOLCHAIN

if TYPE_CHECKING:
    from pathlib import Path


class Options(NamedTuple):
    settings: dict[str, Any]
    embedded: bool = False  # whether the weights are compiled in, for use without graphkey
    portable: bool = False

    @property
    def effective_settings(self) -> dict[str, Any]:
        if self.portable:
            return self.settings | configuration.ON_BASELINE
        # Left to itself, the code may start any number of threads, with room for this many.
        return {"cpp.threads": torch.get_num_threads()} | self.settings

    @property
    def fixed_threads(self) -> int:
        """0 if the code asks for their number."""
        return 0 if self.portable else int(self.effective_settings["cpp.threads"])


class Inductor(Backend):
    """For exported programs. Options are Inductor's settings."""

    formats = ("pt2",)
    registered_name = "inductor"

    def version(self) -> str:
        release.check_torch(checked_by="inductor")
        return release.torch_build()

    def key_revision(self, request: Request) -> int:
        # Earlier code could go wrong with more threads than it was compiled with.
        return 3 if request.options.portable else 2

    def parse_options(self, options: Mapping[str, Any]) -> Options:
        return Options(configuration.parse_settings(options))

    def portable_options(self, request: Request) -> Options:
        options: Options = request.options
        configuration.check_portable(self.devices(request), self.keyed_options(options))
        return options._replace(portable=True)

    def written_options(self, options: Options) -> Mapping[str, Any]:
        return options.settings

    def keyed_options(self, options: Options) -> Mapping[str, str]:
        return configuration.keyed_settings(options.settings) | keyed_extensions()

    def target(self, options: Options) -> Mapping[str, str]:
        hardware = on_baseline() | float_mode() if options.portable else super().target(options)
        return {**hardware, **machine.linked_libraries()}

    def _keyed_code(self, request: Request) -> dict[str, str]:
        devices = self.devices(request)
        if len(set(devices) - {"cpu"}) > 1:
            raise UncacheableError("AOTInductor's code runs on one GPU", Cause.HARDWARE)
        compiler = machine.compiler(request.options.settings.get("cpp.cxx")) or NO_TOOLCHAIN
        keyed = {"model": str(request.summary.facts["code"]), "toolchain": compiler}
        keyed |= {f"target {name}": text for name, text in machine.gpus(devices).items()}
        active = modes.global_modes(devices)
        if "cpu" in devices and not request.options.portable:  # which asks when it runs
            active["threads"] = str(torch.get_num_threads())
        return keyed | {f"option {name}": text for name, text in active.items()}

    def devices(self, request: Request) -> list[str]:
        return str(request.summary.facts["devices"]).split() or ["cpu"]

    def compile(self, request: Request, module: Any, folder: Path) -> Details:
        """Compile a graph that holds no weight. What this returns is what `Code` needs."""
        from graphkey._runtimes.torch.aot import compiler, flat, graphs

        version = compiler.compiler_version()
        values = [graphs.value_of(node) for node in module.graph.find_nodes(op="placeholder")]
        mode = flat.fake_mode_for(values)
        assumed = mode.shape_env.guards if mode.shape_env else []
        known, symbols = (
            len(assumed),
            Symbols(Interface.decode(request.summary.facts["interface"]).symbols),
        )
        flattened = flat.flattened(module)
        with request.temporary_folder() as scratch:
            written = compiler.compile_package(
                flattened.module,
                flattened.fakes,
                request.options.effective_settings,
                scratch,
                folder / PACKAGE,
            )
        if self.devices(request) == ["cpu"]:
            compiler.unpack(folder / PACKAGE)
        guards = sorted({graphs.formula(symbols, guard.expr) for guard in assumed[known:]})
        for guard in guards:
            compiled(guard)
        passed = [at for at, kind in enumerate(flattened.inputs) if kind != "unused"]
        return {
            "inputs": flattened.inputs,
            "outputs": flattened.outputs,
            "written": [passed[at] for at in written],
            "guards": guards,
            "device": self.gpu_index(request),
            "compiler": version,
            "threads": request.options.fixed_threads,
        }

    def gpu_index(self, request: Request) -> int:
        indices = (torch.device(name).index for name in self.devices(request) if name != "cpu")
        return next(indices, -1) or 0

    def compare(
        self,
        request: Request,
        eager: Any,
        code: Any,
        inputs: Sequence[Any],
        weights: Collection[int],
    ) -> str | None:
        from graphkey._runtimes.torch.aot.comparison import compare_with_eager

        if self.has_custom_operators(request):  # it may do more than its schema says
            return None
        shared = set(weights) - set(getattr(code, "written", ()))
        kinds = {name.partition(":")[0] for name in self.devices(request)}
        coarse = "cuda" in kinds or any(map(modes.autocast_dtype, kinds))
        coarse |= (
            bool(request.summary.facts["has halves"])
            or torch.backends.mkldnn.matmul.fp32_precision == "bf16"
        )
        return compare_with_eager(eager, code, inputs, shared, coarse=coarse)

    def has_custom_operators(self, request: Request) -> bool:
        return any(
            name.partition(".")[0] not in KNOWN_DOMAINS for name in request.summary.operators
        )

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        graph, keyed = Graph(request), self._keyed_code(request)
        if graph.interface.obstacle:
            raise UncacheableError(graph.interface.obstacle, Cause.RUNTIME)
        if request.options.embedded:
            keyed["weights"] = request.summary.model
        wrapped = any(
            "auto_functionalized" in name or "with_effects" in name
            for name in request.summary.operators
        )
        changed = has_foreign_decompositions() or has_patched_operators()
        if wrapped or changed or self.has_custom_operators(request):
            fakes = [
                node.meta.get("val") for node in graph.eager.graph.find_nodes(op="placeholder")
            ]
            keyed |= operators.traced_operators(graph.eager, fakes)
        return keyed

    def export_options(self, options: Options) -> Options:
        return options._replace(embedded=True)

    def build(self, request: Request, folder: Path) -> Details | None:
        graph = Graph(request)
        if not request.options.embedded:
            return self.compile(request, graph.eager, folder)
        from graphkey._runtimes.torch.aot import compiler

        details = {"device": self.gpu_index(request), "compiler": compiler.compiler_version()}
        chosen = request.options.effective_settings | {
            "aot_inductor.serialized_in_spec": graph.interface.in_spec,
            "aot_inductor.serialized_out_spec": graph.interface.out_spec,
        }
        tensors = [leaf if isinstance(leaf, torch.Tensor) else None for leaf in graph.examples()]
        with request.temporary_folder() as scratch:
            compiler.compile_package(graph.module(), tensors, chosen, scratch, folder / PACKAGE)
        return details

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        if request.options.embedded:
            return load_package(folder, details["device"])
        graph = Graph(request)
        return Program(graph, Code(folder, details))

    def reference(self, request: Request) -> Any:
        return Program(Graph(request), None)

    def probe(self, request: Request, fresh: Program, stored: Any) -> str | None:
        graph = fresh.graph
        inputs, count = [*graph.weights, *graph.examples()], len(graph.weights)
        if not request.options.embedded:
            return self.compare(request, graph.eager, stored.code, inputs, range(count))

        # It has copies of the weights, and gives a tensor for every output but None.
        def eager(*leaves: Any) -> list[Any]:
            outputs = graph.eager(*(weight.clone() for weight in graph.weights), *leaves)
            return [torch.as_tensor(output).clone() for output in outputs if output is not None]

        def packaged(*leaves: Any) -> list[Any]:
            outputs = stored.boxed_run([leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
            return [output.clone() for output in outputs if output is not None]

        return self.compare(request, eager, packaged, inputs[count:], ())

    def run(self, request: Request, loaded: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
        check_inputs(inputs, request.inputs, request.inputs)
        interface = loaded.graph.interface
        leaves = [
            each.value
            if each.kind == "constant"
            else int(inputs[each.name])
            if each.kind == "size"
            else _as_tensor(inputs[each.name], each.device)
            for each in interface.inputs
        ]
        outputs = loaded.call_flat(leaves)
        if not any(isinstance(given, torch.Tensor) for given in inputs.values()):
            outputs = [
                _as_array(each) if isinstance(each, torch.Tensor) else each for each in outputs
            ]
        return dict(zip(interface.outputs, outputs, strict=True))

    def other_option(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"epilogue_fusion": False}

    def save_sample(self, folder: Path, w: Any, factor: float) -> Path:
        class Sample(torch.nn.Linear):  # type: ignore[misc]
            def forward(self, x: Any) -> Any:
                return torch.relu(x @ self.weight) * factor

        module = Sample(*w.shape[::-1], bias=False)
        module.weight.data = torch.from_numpy(w)
        torch.export.save(
            torch.export.export(module, (torch.ones(2, len(w)),)), folder / "sample.pt2"
        )
        return folder / "sample.pt2"

    def how_to_load(self, details: Details) -> str:
        return f"Pass {PACKAGE} to torch._inductor.aoti_load_package. It holds the weights."


def _as_tensor(given: Any, device: str) -> Any:
    import numpy as np

    if isinstance(given, torch.Tensor):
        return given
    array = np.array(given, order="C")  # a copy, as the caller's may be read-only
    bits = torch.from_numpy(array.reshape(-1).view(np.uint8))
    return (
        bits.view(torch_dtype(array.dtype.name.replace("float8_", "float8")))
        .reshape(array.shape)
        .to(device)
    )


def _as_array(tensor: Any) -> Any:
    from graphkey._models.graph.tensor import numpy_dtype

    name = str(tensor.dtype).removeprefix("torch.").replace("float8_", "float8")
    bits = (
        tensor.detach()
        .cpu()
        .resolve_conj()
        .resolve_neg()
        .reshape(-1)
        .contiguous()
        .view(torch.uint8)
    )
    return bits.numpy().view(numpy_dtype(name)).reshape(tensor.shape)
