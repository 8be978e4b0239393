"""Programs whose second start differs from the first in a way that PyTorch's keys do not show.

As a script, it starts each in a fork, as the `first` or the `second` start, and prints what it saw.
"""

import functools
import json
import os
import sys
import traceback
import types
from unittest import mock

import torch
import torch._inductor.compile_fx
from torch import nn
from torch._inductor import config_comms, lowering, pattern_matcher
from torch._inductor.codegen import common
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch._inductor.fx_passes import post_grad
from torch.nn.attention import SDPBackend, sdpa_kernel

import graphkey
from tests.support.oracle.run import in_a_child

PROGRAMS, X, aten = {}, torch.ones(2, 2), torch.ops.aten


def program(right):
    return lambda function: PROGRAMS.update({function.__name__: (function, right)})


def last_outcome():
    return events[-1].outcome


@program([12, 13, 4, 5])
def inputs_that_overlap(second):
    def f(a, b):
        a.add_(10)
        return b * 1

    t = torch.arange(8.0)
    return torch.compile(f)(t[:4], t[2:6] if second else t[1:5]).tolist()


@program(16)
def a_backward_pass_that_keeps_its_graph(second):
    w = X.clone().requires_grad_()
    y = torch.compile(lambda x: (x @ w).relu() @ w)(X)
    for _ in range(1 + second):
        y.backward(X, retain_graph=second)
    return w.grad[0, 0].item()


@program(2)
def a_guard_of_another_function(second):
    def early(x):
        return None if len(x) >= 7 else x @ X

    x = torch.ones(4, 2)
    torch._dynamo.mark_dynamic(x, 0, **({"min": 2, "max": 12} if second else {}))
    return torch.compile((lambda x: x @ X) if second else early)(x)[0, 0].item()


@program(True)
def attention_replaced_after_a_compile(second):
    torch.manual_seed(0)
    layer, x = nn.MultiheadAttention(4, 1).requires_grad_(False), torch.randn(3, 1, 4)
    torch.compile(lambda x: layer(x, x, x, need_weights=False))(x)
    if second:
        plain = nn.functional.scaled_dot_product_attention
        nn.functional.scaled_dot_product_attention = functools.partial(plain, scale=9.0)

    def f(x):
        return layer(x, x, x, need_weights=False)[0]

    return torch.allclose(torch.compile(f)(x), f(x), atol=1e-5)


def through_relu():
    """Torch's own Python calls `torch.relu` here, while AOTAutograd traces."""
    return torch.compile(lambda x: nn.functional.relu(x) @ x)(X)[0, 0].item()


@program(6)
def an_operator_replaced_by_a_mock(second):
    torch.relu = mock.Mock(__name__="relu", side_effect=lambda x: x * (3 if second else 2))
    return through_relu()


@program(8)
def an_operator_replaced_by_a_dispatching_function(second):
    torch.relu = functools.singledispatch(lambda x: x * (4 if second else 5))
    return through_relu()


@program(6)
def a_patch_of_the_variable_functions(second):
    torch._VF.dropout = lambda x, p, training: x * (3 if second else 2)
    return torch.compile(lambda x: nn.functional.dropout(x, 0.5, False) @ x)(X)[0, 0].item()


@program(3)
def a_kernel_for_autocast(second):
    library = torch.library.Library("aten", "IMPL")
    library.impl("mm", lambda a, b: a * (3 if second else 2), "AutocastCPU")
    with torch.autocast("cpu"):
        return torch.compile(lambda x: torch.mm(x, x))(X)[0, 0].item()


@program(1)
def one_of_torchs_lowerings_in_place_of_another(second):
    if second:
        lowering.lowerings[aten.sin.default] = lowering.lowerings[aten.cos.default]
    return torch.compile(lambda x: x.sin())(torch.zeros(2))[0].item()


@program("miss")
def a_pass_replaced_by_a_partial(second):
    if second:
        post_grad.remove_noop_ops = functools.partial(post_grad.reorder_for_locality)
    torch.compile(lambda x: x @ x @ x)(X)
    return last_outcome()


@program(60)
def a_pattern_that_imports_its_constant(second):
    sys.modules["tuned"] = types.ModuleType("tuned")
    sys.modules["tuned"].K = 30 if second else 2
    matched = pattern_matcher.CallFunction(aten.mm.default, *(pattern_matcher.Arg() for _ in "ab"))

    @pattern_matcher.register_graph_pattern(matched, pass_dict=post_grad.pass_patterns[0])
    def scaled(match, a, b):
        from tuned import K

        match.replace_by_example(lambda a, b: torch.addmm(a, a, b, alpha=K, beta=0), [a, b])

    return torch.compile(lambda x: x @ x)(X)[0, 0].item()


@program(True)
def a_wrapper_around_the_compiler(second):
    if not second:
        with open("wrapper", "w") as file:
            file.write('#!/bin/sh\nexec g++ "$@" -ffinite-math-only\n')
        os.chmod("wrapper", 0o755)
    settings = {"cpp_cache_precompile_headers": False, "cpp.simdlen": 0}
    settings["cpp.cxx"] = (None, "g++" if second else os.path.abspath("wrapper"))
    return torch.compile(lambda x: x.isnan(), options=settings)(torch.tensor(torch.nan)).item()


@program("miss")
def another_order_of_attention_kernels(second):
    order = [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION]
    with sdpa_kernel(order[::-1] if second else order, set_priority=True):
        torch.compile(lambda x: x @ x @ x)(X)
    return last_outcome()


@program("miss")
def a_variable_that_native_code_reads(second):
    os.environ["TORCH_CUDNN_SDPA_DEPRIORITIZED"] = str(int(second))
    torch.compile(lambda x: x.t() @ x)(X)
    return last_outcome()


@program("miss")
def a_setting_for_communication(second):
    config_comms.reorder_iterative_peak_memory_budget = 0.5 + second
    torch.compile(lambda x: x @ x.t())(X)
    return last_outcome()


@program("miss")
def a_static_address(second):
    x = X.clone()
    if second:
        torch._dynamo.mark_static_address(x)
    torch.compile(lambda x: x.t() @ x.t())(x)
    return last_outcome()


@program(6)
def a_pass_for_the_device(second):
    class Scaling(CustomGraphModulePass):
        def __call__(self, module):
            for node in module.graph.find_nodes(op="call_function", target=aten.addmm.default):
                node.kwargs = {"alpha": 3, "beta": 0}

        def uuid(self):
            return "thrice"

    common.init_backend_registration()
    if second:
        own = common.device_codegens["cpu"]
        parts = own.scheduling, own.wrapper_codegen, own.cpp_wrapper_codegen
        common.register_backend_for_device("cpu", *parts, device_custom_pass=Scaling())
    return torch.compile(lambda x: torch.addmm(x, x, x))(X)[0, 0].item()


@program(["bypass"])
def ranks_that_compile_together(second):
    switches = [
        (config_comms, "runtime_estimations_align_across_all_distributed_ranks"),
        (torch._inductor.config, "aten_distributed_optimizations.spmd_check"),
        (torch._functorch.config, "_sync_decision_cross_ranks"),
        (torch._functorch.config, "_sync_cache_decision_cross_ranks"),
    ]
    for module, name in switches:
        torch._dynamo.reset()
        # In torch 2.12 one is on already, and does nothing without overlap scheduling.
        if name in module._config and not module._config[name].default:
            with module.patch({name: True}):
                torch.compile(lambda x: x @ x)(X)
    return sorted({event.outcome for event in events})


@program([13, "hit"])
def lines_added_above(second):
    source = (
        "\n" * (10 if second else 6)
        + "def f(x, read):\n y = x @ x\n torch._dynamo.graph_break(); read(y)"
    )
    scope = vars(sys.modules.setdefault("moved", types.ModuleType("moved")))
    scope["torch"] = torch
    exec(compile(source, "moved.py", "exec"), scope)
    try:
        torch.compile(scope["f"])(X, torch.compiler.disable(lambda y: 1 / 0))
    except ZeroDivisionError as error:
        lines = [
            line
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename == "moved.py"
        ]
    return [lines[-1], last_outcome()]


@program("hit")
def other_names(second):
    source = """
class Old(torch.nn.Module):
    def forward(self, old):
        old_local = self.old_layer(old)
        return old_local @ old
model = Old(); model.old_layer = torch.nn.Linear(2, 2).requires_grad_(False)"""
    exec(source.replace("old", "new").replace("Old", "New") if second else source, globals())
    torch.compile(globals()["model"])(X)
    return last_outcome()


@program(["hit", "hit"])
def backends_of_a_server(second):
    def by_compile_fx(graph, inputs):
        return torch._inductor.compile_fx.compile_fx(graph, inputs)

    def standing_alone(graph, inputs):
        return torch._inductor.standalone_compile(graph, inputs, dynamic_shapes="from_graph")

    for size, backend in enumerate((by_compile_fx, standing_alone), 5):
        assert torch.compile(lambda x: x @ x, backend=backend)(torch.ones(size, size))[0, 0] == size
        torch._dynamo.reset()
    return [event.outcome for event in events]


if __name__ == "__main__":
    with mock.patch.dict(os.environ, GRAPHKEY_DISABLE="1"):  # or each fork sets Inductor up anew
        torch.compile(lambda x: x @ x)(torch.ones(9, 9))
    torch._dynamo.reset()
    graphkey.subscribe((events := []).append)
    is_second = sys.argv[1] == "second"
    chosen = {name: PROGRAMS[name] for name in sys.argv[2:] or PROGRAMS}
    print(json.dumps({n: [in_a_child(f, is_second), right] for n, (f, right) in chosen.items()}))
