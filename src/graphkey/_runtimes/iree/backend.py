"""IREE: ONNX to a native module for llvm-cpu."""

import functools
import mmap
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import iree.runtime
import numpy as np
from iree.runtime.version import VERSION as RUNTIME_VERSION

from graphkey._base.errors import missing_extra
from graphkey._base.hardware import BASELINE, check_baseline, on_baseline
from graphkey._models.backends.request import check_inputs
from graphkey._models.backends.required import Details
from graphkey.plugin import Backend, Cause, Cost, Request, UncacheableError, cpu

MODULE, ENTRY_POINT = "model.vmfb", "main"
_DEFAULT_FLAGS = {
    "iree-hal-target-device": "local",
    "iree-hal-local-target-device-backends": "llvm-cpu",
    "iree-llvmcpu-target-cpu": "host",
}
_HOST = "--iree-llvmcpu-target-cpu=host"
# IREE has no strings, sequences or optionals to pass between pieces.
_UNSUPPORTED = re.compile(
    r"Sequence.*|.*Sequence|Optional.*|String.*|RegexFullMatch|TfIdfVectorizer|ImageDecoder"
)


class Options(NamedTuple):
    flags: list[str]
    driver: str
    portable: bool = False

    @property
    def effective_flags(self) -> list[str]:
        baseline = f"--iree-llvmcpu-target-cpu={BASELINE}"
        return [baseline if self.portable and f == _HOST else f for f in self.flags]

    @property
    def follows_host(self) -> bool:
        # A flag's value may be the next word, and a file of flags may hold any of them.
        pattern = r"(^|[=\s,])(host|native)\b|^@|^-+flagfile"
        return any(re.search(pattern, flag) for flag in self.effective_flags)


class Iree(Backend):
    """Options are `iree-compile` flags, by name or as `flags`, and the run-time `driver`."""

    # It compiles graphkey's own rewrite of a model, in which these are gone.
    overlooked_quirks = ("over 2 GB", "external shapes", "an unsorted subgraph")

    def version(self) -> str:
        # A device with the runtime alone can use what the compiler of its version made.
        compiler = _compiler_version() or RUNTIME_VERSION
        return (
            compiler if compiler == RUNTIME_VERSION else f"{compiler} on runtime {RUNTIME_VERSION}"
        )

    def key_revision(self, request: Request) -> int:
        # Revision 1 got a cast from float to uint8 wrong above 127.
        return 1 if {"Cast", "CastLike"}.isdisjoint(request.summary.operators) else 2

    def parse_options(self, options: Mapping[str, Any]) -> Options:
        named = dict(options)
        driver, listed = str(named.pop("driver", "local-task")), named.pop("flags", [])
        flags = shlex.split(listed) if isinstance(listed, str) else list(map(str, listed))
        for name, value in sorted(named.items()):
            flag = name.lstrip("-").replace("_", "-")
            text = str(value).lower() if isinstance(value, bool) else value
            flags.append(f"--{flag if flag.startswith('iree-') else 'iree-' + flag}={text}")
        given = {flag.lstrip("-").partition("=")[0] for flag in flags}
        defaults = [
            f"--{name}={value}" for name, value in _DEFAULT_FLAGS.items() if name not in given
        ]
        return Options(defaults + flags, driver)

    def portable_options(self, request: Request) -> Options:
        options: Options = request.options
        if not options.follows_host:
            return options
        check_baseline()
        if (portable := options._replace(portable=True)).follows_host:
            raise UncacheableError(
                "a flag asks for this machine's CPU, or may do so", Cause.HARDWARE
            )
        return portable

    def written_options(self, options: Options) -> Mapping[str, Any]:
        return {"flags": options.flags}

    def keyed_options(self, options: Options) -> Mapping[str, str]:
        return {"flags": " ".join(map(self.option_text, options.effective_flags))}

    def target(self, options: Options) -> Mapping[str, str]:
        if options.portable:
            return on_baseline()
        # Flags that name a CPU are keyed already, so such an artifact serves a whole fleet.
        return cpu() if options.follows_host else {"system": cpu()["system"]}

    def supports(self, domain: str, operator: str) -> bool:
        return domain == "" and not _UNSUPPORTED.fullmatch(operator)

    def cost(self, request: Request) -> Cost:
        return Cost(disk=request.summary.weight_bytes)

    def build(self, request: Request, folder: Path) -> None:
        try:
            from graphkey._runtimes.iree.compiler import compile_model
        except ImportError as error:
            raise missing_extra("compiling with IREE", "iree") from error
        compile_model(request, ENTRY_POINT, request.options.effective_flags, folder / MODULE)

    def load(self, request: Request, folder: Path, details: Details) -> Any:
        config = _config(request.options.driver, os.getpid())
        # IREE's own `VmModule.mmap` opens the file for writing, which a read-only cache refuses.
        with open(folder / MODULE, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        module = iree.runtime.VmModule.wrap_buffer(config.vm_instance, mapped, close_buffer=True)
        return iree.runtime.load_vm_module(module, config)

    def run(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self.run_piece(request, loaded, inputs)
        # Copies, so that no array is left pointing into a device that is gone.
        arrays = {name: np.array(output.to_host()) for name, output in outputs.items()}
        for name, dtype in zip(request.outputs, request.summary.output_dtypes, strict=True):
            # IREE's integers have no sign, and come as either kind.
            if dtype.removeprefix("u") == str(arrays[name].dtype).removeprefix("u"):
                arrays[name] = arrays[name].view(dtype)
        return arrays

    def run_piece(self, request: Request, loaded: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        names = request.inputs
        check_inputs(inputs, names, set(names))
        results = loaded[ENTRY_POINT](*(inputs[name] for name in names))
        listed = results if isinstance(results, tuple | list) else [results]
        return dict(zip(request.outputs, listed, strict=True))

    def keep(self, request: Request, array: Any) -> Any:
        return iree.runtime.asdevicearray(
            _config(request.options.driver, os.getpid()).device, array
        )

    def other_option(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"opt-level": "O1"}

    def how_to_load(self, details: Details) -> str:
        return (
            f"Load {MODULE} with the local-task or local-sync driver and call `{ENTRY_POINT}` "
            "with the inputs in order."
        )


@functools.cache
def _config(driver: str, process: int) -> Any:
    """One device for all modules. A forked child lacks its worker threads, and makes its own."""
    return iree.runtime.Config(device=iree.runtime.get_device(driver, cache=False))


@functools.cache
def _compiler_version() -> str | None:
    """Read from its file, as importing the compiler takes longer than a hundred hits."""
    for folder in iree.__path__:
        path = Path(folder, "compiler", "version.py")
        if path.exists() and (
            found := re.search(r'^VERSION = "(.*)"', path.read_text("utf-8"), re.M)
        ):
            return found[1]
    return None
