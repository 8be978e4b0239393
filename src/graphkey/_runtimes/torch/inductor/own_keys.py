"""PyTorch's own keys for what is inside an entry: less the program's names, plus what they lack."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import torch

from graphkey._runtimes.torch import operators
from graphkey._runtimes.torch.configuration import ON_BASELINE, is_ignored
from graphkey._runtimes.torch.inductor.artifact import AUTOGRAD, GRAPH, thread
from graphkey._runtimes.torch.inductor.gpu import keyed_kernels
from graphkey._runtimes.torch.inductor.graph import HAD_A_VALUE, GraphText
from graphkey._runtimes.torch.inductor.key import sharing
from graphkey._runtimes.torch.modes import has_global_hooks
from graphkey._runtimes.torch.release import source_digest
from graphkey.plugin import Cause, UncacheableError

# PyTorch caches no graph that has one of these, though their arguments tell all that they do.
_TOLD_BY_THEIR_ARGUMENTS = frozenset(
    {"cond", "while_loop", "autograd_function_apply", "control_deps"}
)
_BY_INDEX = "get_external_object_by_index"
_FUNCTIONS_TOLD_LIKEWISE = frozenset(
    f"torch.{name}"
    for name in """amp.autocast_mode._enter_autocast amp.autocast_mode._exit_autocast
    autograd.grad_mode._enter_inference_mode autograd.grad_mode._exit_inference_mode
    autograd.function.FunctionCtx nn.attention._backend_from_string nn.attention._sdpa_kernel
    nn.attention._cur_sdpa_kernel_backends _check _check_is_size _assert sym_max sym_min sym_not
    sym_ite""".split()
)


def autograd_key(
    original: Any, module: Any, inputs: Any, config: Any, *rest: Any, **named: Any
) -> Any:
    """PyTorch takes any error here to mean that it cannot cache the graph."""
    if (artifact := thread.artifact) is None:
        return original(module, inputs, config, *rest, **named)
    graph, nameless = getattr(module, "gm", module), copy.copy(config)
    object.__setattr__(nameless, "aot_autograd_arg_pos_to_source", None)
    object.__setattr__(nameless, "dynamic_shapes", None)  # it says only whether inputs are fake
    thread.keying, artifact.shares_memory = AUTOGRAD, bool(sharing(inputs))
    tracing = torch._guards.TracingContext.get()
    artifact.is_a_part, tracing.fakify_first_call = tracing.fakify_first_call, False
    try:
        operators.check_torchs_own()
        graphs = [each for each in graph.modules() if isinstance(each, torch.fx.GraphModule)]
        artifact.brought = operators.digests_of(operators.brought_by(_nodes_in(graph), inputs))
        for inner in graphs[1:]:  # PyTorch looks at the outermost graph only
            torch._functorch._aot_autograd.autograd_cache.check_cacheable(inner)
            if has_global_hooks():
                raise UncacheableError(
                    "a hook on every module runs around a graph inside it", Cause.CODE
                )
            if "_checkpoint_context_fn" in inner.meta:
                raise UncacheableError(
                    "a function of the program's says what to recompute", Cause.CODE
                )
        made = original(module, inputs, nameless, *rest, **named)
    except Exception as error:
        artifact.to_retrace = artifact.to_retrace or " ".join(str(error).split())[:200]
        raise
    finally:
        thread.keying, tracing.fakify_first_call = "", artifact.is_a_part
    artifact.autograd_key = made[0]
    return made


def graph_key(original: Any, *arguments: Any, **named: Any) -> Any:
    artifact = thread.artifact
    thread.keying = GRAPH if artifact else ""
    try:
        key, notes = original(*arguments, **named)
    finally:
        thread.keying = ""
    if artifact and key is None:
        artifact.refusal = notes.get("cache_bypass_reason", "")
    return key, notes


def hash_details(
    original: Any, details: Any, graph: Any, inputs: Any, *rest: Any, **named: Any
) -> None:
    original(details, graph, inputs, *rest, **named)
    if not (thread.keying and thread.artifact):
        return
    settings = details.inductor_config.items()
    details.inductor_config = {n: v for n, v in settings if not is_ignored(n)}
    if thread.keying == GRAPH:
        try:
            details.kernels = keyed_kernels(_nodes_in(graph)) if graph else {}
        except UncacheableError as error:
            raise torch._inductor.codecache.BypassFxGraphCache(str(error)) from None
        details.custom_operators = operators.described(graph) if graph else []
        notes = torch._guards.TracingContext.get().fw_metadata
        is_backward = details.fx_kwargs.get("is_backward")
        details.donated = notes.bw_donated_idxs if notes and is_backward else None
        return
    # The entry's key has the machine. Without it here, a recording can name the result.
    details.system_info = None
    vars(details).pop("cpp_runtime_thread_count", None)
    own = pickle.loads(details.autograd_config).items()
    details.autograd_config = {n: v for n, v in own if not is_ignored(n)}
    details.inductor_config = {
        n: v for n, v in details.inductor_config.items() if n not in ON_BASELINE
    }
    details.brought = thread.artifact.brought
    tensors = (x for x in inputs if isinstance(x, torch.Tensor) and x.layout is torch.strided)
    details.offsets = [str(x.storage_offset()) for x in tensors]
    if (text := GraphText(graph)).exact:
        details.gm = text.digest


def is_cacheable(original: Any, operator: Any) -> bool:
    if thread.keying and operator.name() in _TOLD_BY_THEIR_ARGUMENTS:
        return True
    if thread.keying == GRAPH and thread.artifact and operator.name() == "with_effects":
        thread.artifact.to_retrace = "it has an operator with effects, which are put in order anew"
        return True
    return bool(original(operator))


def check_node(original: Any, node: Any) -> None:
    if node.op == "call_method" and getattr(node.args[0], "meta", {}).get(HAD_A_VALUE):
        return  # by that value, PyTorch tells a tensor's method
    is_a_stream = isinstance(node.meta.get("example_value"), torch.Stream | torch.Event)
    if thread.keying and is_a_stream and getattr(node.target, "__name__", "") == _BY_INDEX:
        return  # the frame's bytecode puts it where the graph takes it from, at each call
    name = f"{getattr(node.target, '__module__', '')}.{getattr(node.target, '__name__', '')}"
    if not (thread.keying and node.op == "call_function" and name in _FUNCTIONS_TOLD_LIKEWISE):
        original(node)


def torch_key(original: Any) -> bytes:
    if thread.keying:
        return source_digest().encode()
    return bytes.fromhex(_kept("torch", lambda: original().hex()))


def triton_hash(original: Any) -> str:
    return _kept("triton", original)


def _kept(name: str, work_out: Callable[[], str]) -> str:
    """A digest of a whole package, which names the files of a tuning. An entry's key has that."""
    if (artifact := thread.artifact) is None:
        return work_out()
    if (known := artifact.note(name)) is None:
        known = artifact.notes[name] = work_out()
    return known


def _nodes_in(module: Any) -> list[Any]:
    graphs = (each for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return [node for each in graphs for node in each.graph.nodes]
