"""Takes this machine's paths out of what Inductor made. They serve only its logs and messages."""

import os
import pickle
import re
import sys
import sysconfig

import torch

from graphkey._runtimes.torch.inductor.gpu import Movable
from graphkey.plugin.code import without_folders

_FOR_LOGS = """aot_joint_graph_str aot_forward_graph_str aot_backward_graph_str min_cut_info_str
    inductor_provenance_mapping_str inductor_provenance_stack_traces_str runnable_graph_str
    inductor_post_grad_graph_str""".split()
_SOURCES = "aot_autograd_arg_pos_to_source"


def scrubbed_pickle(content: bytes) -> bytes:
    made = pickle.loads(content)
    for name in _FOR_LOGS:
        if getattr(made, name, None):
            setattr(made, name, "")
    for part in (getattr(made, "compiled_fw", None), getattr(made, "compiled_bw", None)):
        if info := getattr(part, "fx_graph_cache_info", None):
            part.fx_graph_cache_info = (info[0], [])  # type: ignore[union-attr]
    if getattr(held := getattr(made, "runtime_metadata", None), "tangent_source_stack_traces", 0):
        held.tangent_source_stack_traces = None  # type: ignore[union-attr]
    if getattr(config := getattr(made, "sanitized_aot_config", None), _SOURCES, None):
        object.__setattr__(config, _SOURCES, None)  # they have the keys of the program's dicts
    if hasattr(made, "source_code"):
        made.source_code = re.sub(
            r"(?m)^# kernel path: .*[/\\](?=\w+[/\\]\w+\.py$)", "# kernel path: ", made.source_code
        )
        made.source_code = re.sub(r"(?m)^# Original path: .*", "#", made.source_code)
        if getattr(bundle := getattr(made, "_triton_bundle", None), "kernel_artifacts", None):
            made._triton_bundle = Movable(bundle)
        made.kernels_of_torch = _kernels_of_torch(made.source_code)
        made.cache_linemap, made._fx_graph_cache_debug_lines = [], []
        made.fx_kwargs.pop("get_decomp_fn", None)  # which a load would import, and not use
        if traces := getattr(made.cudagraph_info, "stack_traces", None):
            traces[:] = [None] * len(traces)
    with torch.utils._python_dispatch._disable_current_modes():
        return pickle.dumps(made)


def _kernels_of_torch(code: str) -> list[str] | None:
    """The external kernels that it calls, if each is just torch's function of that name."""
    known = sys.modules["torch._inductor.select_algorithm"].extern_kernels
    called = sorted(set(re.findall(r"\bextern_kernels\.(\w+)", code)))
    plain = all(getattr(known, name, None) is getattr(torch, name, ()) for name in called)
    return called if plain else None


def scrubbed_library(data: bytes) -> bytes:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    pythons = (sysconfig.get_path("include"), sysconfig.get_config_var("LIBDIR"))
    return without_folders(data, (os.path.dirname(torch.__path__[0]), cache_dir(), *pythons))
