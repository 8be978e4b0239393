"""Waits for a runtime to be imported.

Every Python child of `graphkey run` executes this file, whatever its version and whether or not
it has graphkey, so it keeps to old syntax and imports nothing of its own accord.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

GROUP = "graphkey.hooks"
ENABLE = "GRAPHKEY_ENABLE"
_unhooked: "list[dict[str, object]]" = []
# graphkey's own entry points, which a Python that lacks graphkey must know of too.
_BUILT_IN = {
    **{
        name: f"graphkey._runtimes.{name.partition('.')[0]}.hook:install"
        for name in ("jax", "numba", "onnxruntime", "openvino", "torch._dynamo", "triton")
    },
    "torch": "graphkey._runtimes.torch.library:watch",
    "torch.utils.cpp_extension": "graphkey._runtimes.extension.hook:for_torch",
    "tvm_ffi.cpp.extension": "graphkey._runtimes.extension.hook:for_tvm_ffi",
    "flashinfer.jit.core": "graphkey._runtimes.extension.hook:for_flashinfer",
}
_LARGE = ("jax", "numba", "torch", "torch._dynamo")
# These make their sessions in native code, out of reach. Each has what to do instead.
_UNHOOKABLE = {
    "onnxruntime_genai": "Optimize the model once with `graphkey compile MODEL -o DIR --option "
    "artifact_format=onnx`, and name that file in genai_config.json",
    "openvino_genai": "Load the model through optimum-intel, or give the pipeline a CACHE_DIR "
    "that you empty whenever the model changes",
}


def install(*, direct: bool = False) -> None:
    """Put every runtime that has a hook through the cache, as soon as it is imported.

    Call it before the program makes its `SessionOptions` or its `Core`. It imports no runtime.
    With `direct`, PyTorch's compiled code starts without tracing. It also reaches the Pythons that
    the program starts from now on.
    """
    os.environ[ENABLE] = "1"
    if direct:
        os.environ["GRAPHKEY_DIRECT"] = "1"
    enable()


def enable() -> None:
    """For this process alone."""
    if not any(map(_is_a_finder_of_ours, sys.meta_path)):
        finder = _GraphkeyFinder()
        sys.meta_path.insert(0, finder)
        for name, target in list(finder.hooks.items()):
            if name in sys.modules:
                _hook(name, target)


def disable() -> None:
    """For graphkey's own commands, which need the plain runtimes."""
    os.environ.pop(ENABLE, None)
    sys.meta_path[:] = [each for each in sys.meta_path if not _is_a_finder_of_ours(each)]


def install_under_run() -> None:
    enable()
    _tell_the_launcher("", "GRAPHKEY_RUN_LOG")  # so that `--summary` knows that a Python came by
    _tell_results_at_exit()


def hook_now(name: str) -> None:
    """For `selftest`. It raises what the hook does, if the module has one."""
    if name in _BUILT_IN:
        _call(_BUILT_IN[name])


def _call(target: str) -> None:
    module, _, function = target.partition(":")
    getattr(__import__(module, fromlist=[function]), function)()


def _is_a_finder_of_ours(finder: object) -> bool:
    return type(finder).__name__ == _GraphkeyFinder.__name__  # this file may have run twice


def _tell_the_launcher(line: str, *variables: str) -> None:
    for path in "\n".join(os.environ.get(name, "") for name in variables).splitlines():
        try:
            with open(path, "ab", buffering=0) as file:
                file.write(line.encode() + b"\n")
        except OSError:
            pass


def _tell_results_at_exit() -> None:
    """If `graphkey run` has asked for that, and no Python above this one is going to."""
    asked, process = os.environ.get("GRAPHKEY_RUN_TALLY"), os.getpid()
    if asked == "wanted":
        import importlib.util

        if importlib.util.find_spec("graphkey") is None:
            return
        asked = os.environ["GRAPHKEY_RUN_TALLY"] = f"{process}-{os.urandom(8).hex()}"
    if asked and asked.startswith(f"{process}-"):  # also after the program has run `exec`
        import atexit

        atexit.register(_tell_results, process)


def _tell_results(process: int) -> None:
    if os.getpid() == process:  # and not a fork of it
        try:  # noqa: SIM105
            __import__("graphkey._core.tally", fromlist=["show"]).show(_unhooked)
        except Exception:
            pass


def _entry_points(folders: "list[str]") -> "dict[str, str]":
    """Importing `importlib.metadata` would take longer than Python takes to start."""
    found = {}
    for folder in filter(os.path.isdir, folders):
        for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
            if name.endswith((".dist-info", ".egg-info")):
                try:
                    with open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                        section = file.read().partition(f"[{GROUP}]".encode())[2]
                except OSError:
                    continue
                for line in section.partition(b"\n[")[0].decode().splitlines():
                    if "=" in line:
                        module, _, target = line.partition("=")
                        found[module.strip()] = target.strip()
    return found


def _say_unhooked(name: str, reason: str) -> None:
    import json

    empty = {"model": None, "key": None, "tier": None, "direct": False, "program": None}
    event = {"backend": name, "outcome": "unhooked", "reason": reason}
    _unhooked.append(dict(event))
    line = json.dumps({**empty, **event, "seconds": 0.0, "seconds_saved": 0.0})
    _tell_the_launcher(line, "GRAPHKEY_RUN_LOG", "GRAPHKEY_RUN_REPORT")


def _hook(name: str, target: "str | None") -> None:
    if target is None:
        reason = f"it compiles in native code, which graphkey cannot see. {_UNHOOKABLE[name]}"
        sys.stderr.write(f"graphkey: {name} is not cached: {reason}\n")
        return _say_unhooked(name, reason)
    try:
        _call(target)
    except Exception as error:
        reason = f"not caching in {sys.executable}: {error}"
        if not any(each["reason"] == reason for each in _unhooked):
            sys.stderr.write(f"graphkey: {reason}\n")
            _say_unhooked(name.partition(".")[0], reason)
    return None


def _as_an_import(execute: "Callable[[], None]") -> None:
    try:
        from graphkey._hooks.collector import importing
    except (ImportError, SyntaxError):  # this Python lacks graphkey
        importing = None  # type: ignore[assignment]
    return importing(execute) if importing is not None else execute()


class _GraphkeyFinder:
    def __init__(self) -> None:
        self.hooks = dict(_BUILT_IN)
        self._searched: list[str] = []
        self._search()

    def _search(self) -> None:
        """Python may not have put all of its folders on the path yet."""
        new = [each for each in sys.path if each not in self._searched]
        self._searched = list(sys.path)
        self.hooks = {**_entry_points(new), **self.hooks}

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if len(sys.path) > len(self._searched):
            self._search()
        if name not in self.hooks and name not in _UNHOOKABLE:
            return None
        others = (
            other for other in sys.meta_path if other is not self and hasattr(other, "find_spec")
        )
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_hook(module: "ModuleType") -> None:
                if module.__name__ != name:  # one loader can serve many modules
                    return execute(module)

                def both() -> None:
                    execute(module)
                    _hook(name, self.hooks.get(name))

                return _as_an_import(both) if name in _LARGE else both()

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec
