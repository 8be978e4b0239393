"""What a program changes in torch, in each kind of callable that Python has."""

import pytest

from tests.support.wrappers import WRAPPERS, forked_starts

pytest.importorskip("torch")
pytestmark = [pytest.mark.posix, pytest.mark.slow]

PRELUDE = """
graphkey.install()
import os, torch
from torch._inductor.fx_passes import post_grad
aten, X = torch.ops.aten, torch.ones(2, 2)
def scale(graph, factor):
    for node in graph.find_nodes(op="call_function", target=aten.addmm.default):
        node.kwargs = {"alpha": factor, "beta": 0}
def answer(): return torch.compile(lambda x: torch.addmm(x, x, x))(X)[0, 0].item()
os.environ["GRAPHKEY_DIRECT"] = "1"
torch.compile(lambda x: x @ x)(X)
"""
PATCHES = {
    "a pass": "post_grad.remove_noop_ops = wrap(lambda graph: scale(graph, K))",
    "a method of FX": """
plain = torch.fx.Graph.eliminate_dead_code
wrapped = wrap(lambda graph, *rest: (scale(graph, K), plain(graph, *rest))[1])
torch.fx.Graph.eliminate_dead_code = lambda graph, *rest, **_: wrapped(graph, *rest)""",
    "a kernel in Python": """
kernel = wrap(lambda a, b, c: torch.mm(b, c) * K)
aten.addmm.default.py_impl(torch._C.DispatchKey.Autograd)(kernel)""",
}


@pytest.mark.parametrize("patch", PATCHES)
def test_an_edit_shows_however_its_code_is_wrapped(patch, tmp_path):
    # A cache would keep a fake tensor, or skip a graph that it has had.
    wrappers = [text for name, text in WRAPPERS.items() if name != "functools.cache"]
    sources = [
        f"{wrapper}\n{PATCHES[patch]}".replace("K)", f"{k})")
        for wrapper in wrappers
        for k in (2, 3)
    ]
    seen = forked_starts(PRELUDE, tmp_path, "pass", *sources, "pass")
    assert [each[0] for each in seen] == [3, *[4, 6] * len(wrappers), 3], seen
    assert seen[-1][1] == "hit"


def test_one_of_its_passes_or_numbers_in_place_of_another_is_a_miss(tmp_path):
    swap = "post_grad.remove_noop_ops = post_grad.reorder_for_locality"
    number = "torch._inductor.utils.ALIGN_BYTES = 128"
    table = "torch._inductor.lowering.FALLBACK_ALLOW_LIST.add('aten::addmm')"
    seen = forked_starts(PRELUDE, tmp_path, "pass", swap, number, table, swap, "pass")
    assert [each[1] for each in seen] == ["miss"] * 4 + ["hit"] * 2, seen


def test_inductors_counts_of_its_own_caches_are_no_patch(tmp_path):
    """A kernel's first launch on a GPU adds to them, between two compiles."""
    counted = "from torch._inductor.remote_cache import cache_stats; cache_stats.put('launch')"
    seen = forked_starts(PRELUDE, tmp_path, "pass", counted)
    assert [each[1] for each in seen] == ["miss", "hit"], seen


COMPILE = "torch.compile(lambda x: x @ x)(X)"


@pytest.mark.parametrize(
    "order", [(COMPILE, "graphkey.install()"), ("graphkey.install()", COMPILE)]
)
def test_caches_that_inductor_filled_before_they_were_seen_are_no_patch(order, tmp_path):
    """AOTInductor adds to them, when a program calls it between two compiles."""
    prelude = f"""
import torch
X = torch.ones(2, 2)
def answer(): return torch.compile(lambda x: x @ x @ x)(X)[0, 0].item()
{"; ".join(order)}
torch.compile(lambda x: x.t() @ x)(X)
"""
    listed = "torch._inductor.select_algorithm.AlgorithmSelectorCache()"
    looked_up = "torch._inductor.choices.get_template_heuristic('aten::bmm', 'cpu', 'bmm')"
    seen = forked_starts(prelude, tmp_path, "pass", listed, looked_up)
    assert [each[1] for each in seen] == ["miss", "hit", "hit"], seen
