"""Waits for a runtime to be imported.

Every Python child of `graphkey run` executes this file, whatever its version and whether or not
it has graphkey, so it keeps to old syntax and imports nothing of its own accord.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Each has a module `graphkey._hooks.NAME.patch`.
_RUNTIMES = ("onnxruntime", "openvino", "torch")
# These make their sessions in native code, out of reach. Each has what to do instead.
_UNHOOKABLE = {
    "onnxruntime_genai": "Optimize the model once with `graphkey compile MODEL -o DIR --option "
    "artifact_format=onnx`, and name that file in genai_config.json",
    "openvino_genai": "Load the model through optimum-intel, or give the pipeline a CACHE_DIR "
    "that you empty whenever the model changes",
}


def install() -> None:
    """Put onnxruntime's sessions, OpenVINO's `compile_model` and `torch.compile` through the cache.

    Call it before the program makes its `SessionOptions` or its `Core`. It imports no runtime.
    """
    for name in _RUNTIMES:
        if name in sys.modules:
            _patch(name)
    if not any(type(finder).__name__ == _GraphkeyFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _GraphkeyFinder())


def tell_the_launcher(line: str, *variables: str) -> None:
    for path in filter(None, map(os.environ.get, variables)):
        try:
            with open(path, "ab", buffering=0) as file:
                file.write(line.encode() + b"\n")
        except OSError:
            pass


def _name_unhookable(name: str) -> None:
    import json

    reason = f"it compiles in native code, which graphkey cannot see. {_UNHOOKABLE[name]}"
    sys.stderr.write(f"graphkey: {name} is not cached: {reason}\n")
    record = {"model": None, "backend": name, "outcome": "unhooked", "reason": reason}
    line = json.dumps({**record, "key": None, "tier": None, "seconds": 0.0, "seconds_saved": 0.0})
    tell_the_launcher(line, "GRAPHKEY_RUN_LOG", "GRAPHKEY_RUN_REPORT")


def _patch(name: str) -> None:
    try:
        if name in _UNHOOKABLE:
            _name_unhookable(name)
            return
        __import__(f"graphkey._hooks.{name}.patch", fromlist=["patch"]).patch()
    except Exception as error:
        sys.stderr.write(f"graphkey: not caching in {sys.executable}: {error}\n")


class _GraphkeyFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _RUNTIMES and name not in _UNHOOKABLE:
            return None
        others = (
            other for other in sys.meta_path if other is not self and hasattr(other, "find_spec")
        )
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == name:  # one loader can serve many modules
                    _patch(name)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
