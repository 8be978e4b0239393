"""Runs AOTInductor. Only a miss imports this, and with it Inductor itself."""

import json
import subprocess
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch._export.utils import _compiling_state_context
from torch._inductor import compile_fx, cpp_builder
from torch._inductor.package import package_aoti

from graphkey._runtimes.torch.aot.library import LIBRARY
from graphkey._runtimes.torch.library import RUNTIME
from graphkey.plugin import Cause, UncacheableError, one_line

_SETTINGS = {
    "aot_inductor.package": True,
    # Inductor's own caches are what would serve old code for a changed custom operator.
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
}


class NoCompilerError(UncacheableError):
    cause = Cause.TOOLCHAIN
    worth_a_warning = True


def compiler_version() -> str:
    """For people to read."""
    try:
        printed = subprocess.check_output([cpp_builder.get_cpp_compiler(), "--version"], text=True)
    except Exception as error:
        raise NoCompilerError(
            f"there is no working C++ compiler: {one_line(error, 200)}"
        ) from error
    return printed.partition("\n")[0]


@RUNTIME.changes.by_the_library()
def compile_package(
    module: Any, inputs: list[Any], settings: Mapping[str, Any], scratch: Path, package: Path
) -> list[int]:
    """Returns the positions of the inputs that the code writes to."""
    written: list[int] = []

    def lower(traced: Any, *arguments: Any, **named: Any) -> Any:
        placeholders = list(traced.graph.find_nodes(op="placeholder"))
        for node in traced.graph.find_nodes(
            op="call_function", target=torch.ops.aten.copy_.default
        ):
            written.extend(at for at, each in enumerate(placeholders) if each is node.args[0])
        return compile_fx.compile_fx_inner(traced, *arguments, **named)

    patches = {**settings, **_SETTINGS, "aot_inductor.output_path": str(scratch)}
    patches["aot_inductor.metadata"] = {}  # the compile writes into it
    with (
        warnings.catch_warnings(),
        _compiling_state_context(),
        torch.no_grad(),
    ):
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch warns of itself
        files = compile_fx.compile_fx_aot(
            module, inputs, inner_compile=lower, config_patches=patches
        )
    # No hit needs the source, but torch 2.11 finds the other files by its name.
    for file in files:
        if str(file).endswith(".cpp"):
            Path(file).write_bytes(b"")
    package_aoti(str(package), files)
    return sorted(set(written))


def unpack(package: Path) -> None:
    """Leaves the library alone, as torch would unpack a package anew at each start."""
    with zipfile.ZipFile(package) as archive:
        [library] = [name for name in archive.namelist() if name.endswith(".so")]
        (package.parent / LIBRARY).write_bytes(archive.read(library))
        listed = library.removesuffix(".so") + ".json"
        if listed in archive.namelist() and json.loads(calls := archive.read(listed))["nodes"]:
            (package.parent / LIBRARY).with_suffix(".json").write_bytes(calls)
    package.unlink()
