"""The backend protocol for AOTInductor."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from graphkey._backends.hardware import BASELINE, check_baseline, float_mode, on_baseline
from graphkey._backends.inductor import operators, settings, surroundings
from graphkey._backends.inductor.code import PACKAGE, Code, load_package
from graphkey._backends.inductor.inputs import torch_dtype
from graphkey._backends.inductor.program import Graph, Program
from graphkey._backends.protocol import Backend, Details, Made
from graphkey._backends.request import Request, check_inputs
from graphkey._base.errors import UncacheableError
from graphkey._frontends.pt2.effects import KNOWN_DOMAINS
from graphkey._frontends.pt2.interface import Interface
from graphkey._frontends.pt2.symbols import Symbols, compiled

if TYPE_CHECKING:
    from pathlib import Path


_ON_BASELINE = {"cpp.march": BASELINE, "cpp.simdlen": 256, "cpp.dynamic_threads": True}
_FIRST_TORCH_WITH_A_BASELINE = "2.13"


class Options(NamedTuple):
    settings: dict[str, Any]
    embedded: bool = False  # whether the weights are compiled in, for use without graphkey
    portable: bool = False

    @property
    def effective_settings(self) -> dict[str, Any]:
        return self.settings | (_ON_BASELINE if self.portable else {})


class AotInductor(Backend):
    """What exported programs and Dynamo's graphs share. Options are Inductor's settings."""

    registered_name = "inductor"
    plain_is_reference = True
    loads_from_text = True

    def version(self) -> str:
        return surroundings.torch_build()

    def parse_options(self, options: Mapping[str, Any]) -> Options:
        return Options(settings.parse_settings(options))

    def portable_options(self, request: Request) -> Options:
        options: Options = request.options
        if self.devices(request) != ["cpu"]:
            raise UncacheableError("Inductor compiles for the very GPU that it finds")
        if torch.__version__ < _FIRST_TORCH_WITH_A_BASELINE:
            raise UncacheableError(f"it takes torch {_FIRST_TORCH_WITH_A_BASELINE} to name a CPU")
        check_baseline()
        tuned = ("max_autotune", "MAX_AUTOTUNE", *_ON_BASELINE)
        if chosen := [n for n in self.keyed_options(options) if any(t in n for t in tuned)]:
            raise UncacheableError(f"the setting {chosen[0]} chooses code for a particular CPU")
        return options._replace(portable=True)

    def written_options(self, options: Options) -> Mapping[str, Any]:
        return options.settings

    def keyed_options(self, options: Options) -> Mapping[str, str]:
        operators.check_lowerings()
        return settings.keyed_settings(options.settings)

    def target(self, options: Options) -> Mapping[str, str]:
        hardware = on_baseline() | float_mode() if options.portable else super().target(options)
        return {**hardware, **surroundings.linked_libraries()}

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        devices = self.devices(request)
        keyed = {"model": str(request.summary.facts["code"])}
        keyed |= {f"target {name}": text for name, text in surroundings.gpus(devices).items()}
        modes = surroundings.global_modes(devices)
        if request.options.portable:
            del modes["threads"]  # its code asks for their number when it runs
        return keyed | {f"option {name}": text for name, text in modes.items()}

    def devices(self, request: Request) -> list[str]:
        return str(request.summary.facts["devices"]).split() or ["cpu"]

    def supports(self, domain: str, operator: str) -> bool:
        return False  # it is ONNX models that are split

    @abstractmethod
    def symbol_names(self, request: Request, module: Any) -> dict[str, str]:
        """graphkey's name for each of the symbols in `module`, by torch's."""

    def compile(self, request: Request, module: Any, folder: Path) -> Details:
        """Compile a graph that holds no weight. What this returns is what `Code` needs."""
        from graphkey._backends.inductor import compiler, flat, graphs

        version = compiler.compiler_version()
        values = [graphs.value_of(node) for node in module.graph.find_nodes(op="placeholder")]
        mode = flat.fake_mode_for(values)
        assumed = mode.shape_env.guards if mode.shape_env else []
        known, symbols = len(assumed), Symbols(self.symbol_names(request, module))
        flattened = flat.flattened(module)
        with request.temporary_folder() as scratch:
            written = compiler.compile_package(
                flattened.module,
                flattened.fakes,
                request.options.effective_settings,
                scratch,
                folder / PACKAGE,
            )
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
        from graphkey._backends.inductor.comparison import compare_with_eager

        # What a custom operator does to a weight need not be what its schema says.
        written = set(getattr(code, "written", ()))
        shared = set(() if self.has_custom_operators(request) else weights) - written
        kinds = {name.partition(":")[0] for name in self.devices(request)}
        coarse = "cuda" in kinds or any(map(surroundings.autocast_dtype, kinds))
        coarse |= (
            bool(request.summary.facts["has halves"])
            or torch.backends.mkldnn.matmul.fp32_precision == "bf16"
        )
        return compare_with_eager(eager, code, inputs, shared, coarse=coarse)

    def has_custom_operators(self, request: Request) -> bool:
        return any(
            name.partition(".")[0] not in KNOWN_DOMAINS for name in request.summary.operators
        )


class Inductor(AotInductor):
    """For exported programs."""

    formats = ("pt2",)

    def keyed_model(self, request: Request) -> Mapping[str, str]:
        graph, keyed = Graph(request), dict(super().keyed_model(request))
        if graph.interface.obstacle:
            raise UncacheableError(graph.interface.obstacle)
        if request.options.embedded:
            keyed["weights"] = request.summary.model
        wrapped = any(
            "auto_functionalized" in name or "with_effects" in name
            for name in request.summary.operators
        )
        if wrapped or self.has_custom_operators(request) or operators.has_foreign_decompositions():
            fakes = [
                node.meta.get("val") for node in graph.eager.graph.find_nodes(op="placeholder")
            ]
            keyed |= operators.traced_operators(graph.eager, fakes)
        return keyed

    def export_options(self, options: Options) -> Options:
        return options._replace(embedded=True)

    def symbol_names(self, request: Request, module: Any) -> dict[str, str]:
        return Interface.decode(request.summary.facts["interface"]).symbols

    def build(self, request: Request, folder: Path) -> Made:
        graph = Graph(request)
        if not request.options.embedded:
            return self.compile(request, graph.eager, folder), Program(graph, None)
        from graphkey._backends.inductor import compiler

        details = {"device": self.gpu_index(request), "compiler": compiler.compiler_version()}
        chosen = request.options.effective_settings | {
            "aot_inductor.serialized_in_spec": graph.interface.in_spec,
            "aot_inductor.serialized_out_spec": graph.interface.out_spec,
        }
        tensors = [leaf if isinstance(leaf, torch.Tensor) else None for leaf in graph.examples()]
        with request.temporary_folder() as scratch:
            compiler.compile_package(graph.module(), tensors, chosen, scratch, folder / PACKAGE)
        return details, Program(graph, None)

    def load(self, request: Request, folder: Path | str, details: Details) -> Any:
        if request.options.embedded:
            return load_package(folder, details["device"])
        graph = Graph(request)
        return Program(graph, Code(folder, details, lambda: graph.eager))

    def load_plain(self, request: Request) -> Any:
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
    from graphkey._graph.tensor import numpy_dtype

    name = str(tensor.dtype).removeprefix("torch.").replace("float8_", "float8")
    bits = tensor.detach().cpu().resolve_conj().reshape(-1).contiguous().view(torch.uint8)
    return bits.numpy().view(numpy_dtype(name)).reshape(tensor.shape)
