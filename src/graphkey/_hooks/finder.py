"""Waits for onnxruntime to be imported.

Every Python child of `graphkey run` executes this file, whatever its version and whether or not
it has graphkey, so it keeps to old syntax and imports nothing of its own accord.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def install() -> None:
    """Put every `onnxruntime.InferenceSession` made from now on through the cache.

    Call it before the program makes its `SessionOptions`. It does not import onnxruntime.
    """
    if "onnxruntime" in sys.modules:
        _patch()
    elif not any(type(finder).__name__ == _GraphkeyFinder.__name__ for finder in sys.meta_path):
        sys.meta_path.insert(0, _GraphkeyFinder())


def _patch() -> None:
    try:
        from graphkey._hooks.onnxruntime.patch import patch_onnxruntime

        patch_onnxruntime()
    except Exception as error:
        sys.stderr.write(f"graphkey: not caching in {sys.executable}: {error}\n")


class _GraphkeyFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "onnxruntime":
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
                    _patch()

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
