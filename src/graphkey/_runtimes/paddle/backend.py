"""Paddle Inference's saved optimized program. paddle is imported only to build or load."""

import functools
import re
import threading
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from graphkey._base.errors import UsageError, refuse_near_miss
from graphkey._base.timing import UntilSaving
from graphkey._models.backends.request import check_inputs
from graphkey._models.backends.required import Details
from graphkey.plugin import Backend, Cost, Request

_PROGRAM, _PARAMETERS = "_optimized.json", "_optimized.pdiparams"
# A predictor keeps its inputs and outputs in itself.
_running = threading.Lock()


class Paddle(Backend):
    """Options: `threads`, and `optimization_level` (0 to 4). Any other is only keyed."""

    formats = ("paddle",)

    def __init__(self) -> None:
        self._version = _installed_version()

    def version(self) -> str:
        return self._version

    def parse_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        numbers = ("threads", "optimization_level")
        for name in options:
            refuse_near_miss("option", name, numbers)
        try:
            return {
                name: int(value) if name in numbers else value for name, value in options.items()
            }
        except (ValueError, TypeError):
            raise UsageError(f"the options {' and '.join(numbers)} take whole numbers.") from None

    def keyed_options(self, options: dict[str, Any]) -> Mapping[str, str]:
        keyed = {
            name: self.option_text(value) for name, value in options.items() if name != "threads"
        }
        return keyed | self.keyed_environment("FLAGS_")

    def cost(self, request: Request) -> Cost:
        return Cost(disk=request.summary.weight_bytes, memory=3 * request.summary.weight_bytes)

    def build(self, request: Request, folder: Path) -> Details | None:
        _inference()  # which takes seconds to import
        optimizing = UntilSaving(folder)
        request.prove_against(self._from_source(request, save_to=folder))
        return {"plain_seconds": optimizing.seconds()}

    def key_revision(self, request: Request) -> int:
        return 2  # the programs of revision 1 were stored without a proof

    def describe_ports(self, loaded: Any) -> object:
        return list(loaded.get_input_names()), list(loaded.get_output_names())

    def load_plain(self, request: Request) -> Any:
        return self._from_source(request, save_to=None)

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        config = _config(request, folder / _PROGRAM, folder / _PARAMETERS)
        config.use_optimized_model(True)
        config.set_optim_cache_dir(str(folder))
        return _inference().create_predictor(config)

    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        import numpy as np

        check_inputs(inputs, request.inputs, request.inputs)
        with _running:
            for name, array in inputs.items():
                if request.shapes.get(name, np.shape(array)) != np.shape(array):
                    raise UsageError(f"input {name!r} was fixed to {list(request.shapes[name])}.")
                loaded.get_input_handle(name).copy_from_cpu(np.asarray(array, order="C"))
            loaded.run()
            return {
                name: loaded.get_output_handle(name).copy_to_cpu()
                for name in loaded.get_output_names()
            }

    def other_option(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"optimization_level": 1}

    def save_sample(self, folder: Path, w: Any, factor: float) -> Path:
        import paddle

        layers = paddle.nn.Sequential(
            paddle.nn.Linear(*w.shape, bias_attr=False),
            paddle.nn.ReLU(),
            paddle.nn.Linear(w.shape[1], w.shape[1], bias_attr=False),
        )
        layers[0].weight.set_value(w)
        layers[2].weight.set_value(paddle.eye(w.shape[1]) * factor)
        given = [paddle.static.InputSpec([2, len(w)], "float32", "x")]
        paddle.jit.save(layers, str(folder / "sample"), given)
        return folder / "sample.json"

    def how_to_load(self, details: Details) -> str:
        return f"Give Paddle Inference {_PROGRAM} and {_PARAMETERS}, with oneDNN off."

    def _from_source(self, request: Request, save_to: Path | None) -> Any:
        """From copies, as Paddle looks beside a model for an optimized one, and believes it."""
        source = request.source
        with request.temporary_folder() as scratch:
            paths = scratch / "model.json", scratch / "model.pdiparams"
            source.main.copy_to(paths[0])
            for parameters in source.companions.values():
                parameters.copy_to(paths[1])
            config = _config(request, *paths)
            if save_to:
                config.enable_save_optim_model(True)
                config.set_optim_cache_dir(str(save_to))
            return _inference().create_predictor(config)


def _inference() -> Any:
    from paddle import inference

    return inference


def _config(request: Request, program: Path, parameters: Path) -> Any:
    config = _inference().Config(str(program), str(parameters))
    config.disable_gpu()
    config.disable_onednn()  # with it, Paddle 3.3 cannot load the program that it saved
    config.disable_glog_info()
    if "threads" in request.options:
        config.set_cpu_math_library_num_threads(request.options["threads"])
    if "optimization_level" in request.options:
        config.set_optimization_level(request.options["optimization_level"])
    return config


@functools.cache
def _installed_version() -> str:
    spec = find_spec("paddle")
    if spec is None or spec.origin is None:
        raise ImportError("paddle is not installed")
    text = Path(spec.origin).with_name("version").joinpath("__init__.py").read_text("utf-8")
    found = dict(re.findall(r"^(\w+) *= '(.*)'", text, re.M))
    build = f"{found.get('commit', '')[:10]}, cuda {found.get('cuda_version')}"
    return f"{found.get('full_version')} ({build})"
