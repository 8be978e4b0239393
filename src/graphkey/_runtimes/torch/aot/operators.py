"""Custom operators in a key: their schemas, and what Inductor would turn them into."""

from typing import Any

import torch

from graphkey.plugin import Cause, UncacheableError, one_line

_TORCHS_OWN = ("aten", "prims")


def is_custom(operator: Any) -> bool:
    return operator.namespace not in _TORCHS_OWN


def traced_operators(module: Any, inputs: list[Any]) -> dict[str, str]:
    """Decomposes the graph on fake `inputs`, as Inductor would, and describes the result.

    Running the decompositions covers all that they call, which their source would not.
    """
    from torch._inductor.decomposition import select_decomp_table
    from torch._library.triton import get_triton_kernels_for_op
    from torch.fx.experimental.proxy_tensor import make_fx

    from graphkey._runtimes.torch.aot.flat import fake_mode_for, unrelated_fakes
    from graphkey._runtimes.torch.aot.graphs import GraphDigest

    mode, inputs = fake_mode_for(inputs), unrelated_fakes(inputs)
    try:
        with mode, torch.no_grad(), torch._dispatch.python.enable_python_dispatcher():
            traced = make_fx(module, select_decomp_table(), tracing_mode="real")(*inputs)
    except Exception as error:
        raise UncacheableError(
            f"its operators cannot be decomposed: {one_line(error)}", Cause.RUNTIME
        ) from error
    _inline_constants(traced)
    digest = GraphDigest(traced)
    keyed = {"decomposed": digest.hex()}
    for operator in filter(is_custom, digest.operators):
        if get_triton_kernels_for_op(operator._schema.name):
            raise UncacheableError(f"the Triton kernels of {operator} cannot be keyed", Cause.CODE)
        keyed[f"operator {operator}"] = " ".join(
            [str(operator._schema), *sorted(map(str, operator.tags))]
        )
    return keyed


def _inline_constants(traced: Any) -> None:
    """A decomposition may bring tensors of its own, which end up in the code."""
    for module in traced.modules():
        for node in list(module.graph.find_nodes(op="get_attr")):
            if isinstance(tensor := getattr(module, node.target), torch.Tensor):
                if isinstance(tensor, torch._subclasses.FakeTensor):
                    raise UncacheableError(
                        "a decomposition makes a tensor that cannot be keyed", Cause.CODE
                    )
                node.op, node.target, node.args = "call_function", torch.tensor, (tensor.tolist(),)
