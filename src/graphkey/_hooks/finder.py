"""Waits for a runtime to be imported.

Every Python child of `graphkey run` executes this file, whatever its version and whether or not
it has graphkey, so it keeps to old syntax and imports nothing of its own accord.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Each has a module `graphkey._hooks.NAME.patch`.
_RUNTIMES = ("onnxruntime", "torch")


def install() -> None:
    """Put `onnxruntime.InferenceSession` and the default `torch.compile` through the cache.

    Call it before the program makes its `SessionOptions`. It imports neither runtime.
    """
    for name in _RUNTIMES:
        if name in sys.modules:
            _patch(name)
    if not any(type(finder).__name__ == _GraphkeyFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _GraphkeyFinder())


def _patch(name: str) -> None:
    try:
        __import__(f"graphkey._hooks.{name}.patch", fromlist=["patch"]).patch()
    except Exception as error:
        sys.stderr.write(f"graphkey: not caching in {sys.executable}: {error}\n")


class _GraphkeyFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _RUNTIMES:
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
