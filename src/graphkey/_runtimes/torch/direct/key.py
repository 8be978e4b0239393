"""A frame's cheap key, and the conditions that are known before any fact is read."""

import glob
import json
import re
import sys
from pathlib import Path
from typing import Any

import torch

from graphkey._runtimes.torch import context, extensions, machine, operators, release
from graphkey._runtimes.torch.direct.reading import Frame
from graphkey._runtimes.torch.naming import function_name, place_of
from graphkey._version import __version__
from graphkey.plugin import Cause, Key, UncacheableError, differences, hex_digest
from graphkey.plugin.code import code_digest

_CARDS = "/proc/driver/nvidia/gpus/*/information"  # the first line of each has its model
_FORMAT = 4  # of a candidate
# Inductor's tables as they were when a trace first imported them, so with nothing of the program's.
pristine_tables: list[list[str | None]] = []


def cheap_key(frame: Frame, name: str) -> Key:
    """Frames whose candidates are listed together. An edit leaves it as it is, and so is named."""
    python = f"{sys.implementation.name} {sys.version.split()[0]}"
    breaks = "+" * frame.code.co_name.count("resume_in_")  # the graph breaks before it
    return Key(
        {
            "trace of": f"{frame.scope.get('__name__')} {function_name(frame.code)}{breaks} {name}",
            "version": release.torch_build(),
            "revision": str(_FORMAT),
            "graphkey": __version__,
            "Python": python,
        },
        {"name": f"the trace of {name}"},
    )


def options() -> dict[str, str]:
    """The very ones that a graph's key has. Raises UncacheableError."""
    modes = torch.overrides._get_current_function_mode_stack()
    if any(type(mode) is not torch.utils._device.DeviceContext for mode in modes):
        raise UncacheableError("a torch function mode is active", Cause.STATE)
    if torch._C._len_torch_dispatch_stack():
        raise UncacheableError("a torch dispatch mode is active", Cause.STATE)
    if torch._C._are_functorch_transforms_active() or _has_traced_hooks():
        raise UncacheableError("a transform or a hook for saved tensors is active", Cause.STATE)
    if torch.fx.traceback.current_meta.get("custom"):
        raise UncacheableError("an annotation for the graph's nodes is active", Cause.STATE)
    operators.check_torchs_own()
    return context.options(
        ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"], of_a_trace=True
    )


def of_the_call(frame: Frame, sizes_seen: Any, *, whole_graph: bool) -> dict[str, str]:
    code = frame.code
    nameless = code.replace(co_name="")  # after a graph break, the name has a line's number
    return {
        "code": hex_digest(code_digest(nameless).encode() + code.co_linetable),
        "sizes": hex_digest(ascii(sorted(sizes_seen.items())).encode()),
        "option fullgraph": str(whole_graph),
        "option error_on_graph_break": str(torch._dynamo.utils._get_error_on_graph_break()),
        "option forward AD": str(torch.autograd.forward_ad._current_level),
        "option a GPU is present": str(torch.accelerator.is_available()),
        "option current GPU": _current_gpu(),
        "option torch's global state": _global_state(),
        "option the profiler": str(torch.autograd._profiler_enabled()),
        "option DDP's buckets": _buckets(),
    }


def why_not(old: dict[str, str], new: dict[str, str], frame: Frame) -> str:
    if old["code"] != new["code"]:
        return f"{place_of(frame.code)} changed"
    if old["sizes"] != new["sizes"]:
        return "it was called with other sizes before this"
    texts = [reason.text.removeprefix("option ") for reason in differences(old, new)]
    return re.sub(r": (digest )?[0-9a-f]{12} -> .*", " changed", texts[0])


def tables() -> list[str | None]:
    """Each is None while its module is not imported, and so is as it came."""
    module = sys.modules.get("torch._inductor.decomposition")
    return [
        extensions.table_digest(module.decompositions) if module else None,
        extensions.lowering_table() if "torch._inductor.lowering" in sys.modules else None,
    ]


def _global_state() -> str:
    """No trace depends on the number of threads. A graph's key has it, and a live guard too."""
    state = json.loads(torch._C._dynamo.guards.GlobalStateGuard().__getstate__())
    del state["num_threads"]
    return hex_digest(json.dumps(state).encode())


def _current_gpu() -> str:
    """Its index, and what kind of card it is, which a trace takes for a constant."""
    if not torch.cuda.is_available():
        return "None"
    if not torch.cuda.is_initialized():  # asking would start CUDA, which a fork cannot survive
        told = (Path(each).read_text("latin-1") for each in glob.glob(_CARDS))
        return " ".join(sorted({text.partition("\n")[0] for text in told}))
    current = torch.device("cuda", torch.cuda.current_device())
    return f"{machine.device_name(current)} {torch.cuda.get_device_name(current)}"


def _buckets() -> str:
    """Dynamo splits a graph by them while a `DistributedDataParallel` runs."""
    active = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    return str(active and active.bucket_bytes_cap)


def _has_traced_hooks() -> bool:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return any(isinstance(hook, torch.fx.GraphModule) for hook in hooks or ())
