"""What a program changes in Triton, in each kind of callable that Python has."""

import pytest

from tests.support.wrappers import WRAPPERS, forked_starts, late_starts

pytest.importorskip("triton")
pytestmark = pytest.mark.posix

PRELUDE = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import code_generator
"""
KERNEL = """
@triton.jit
def kernel(x): tl.store(x, tl.load(x) + 77777)
def answer():
    source = triton.compiler.ASTSource(kernel, {"x": "*i32"})
    code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    return [number for number in (22222, 33333, 77777) if str(number) in code], "mul." in code
"""
PATCHES = {
    "a method of the compiler": """
plain = code_generator.CodeGenerator.visit_Constant
wrapped = wrap(lambda self, node: tl.constexpr(K) if node.value == 77777 else plain(self, node))
code_generator.CodeGenerator.visit_Constant = functools.partialmethod(functools.partial(wrapped))""",
    "a stage of the backend": """
plain = CUDABackend.make_ptx
wrapped = wrap(lambda *given: plain(*given).replace("77777", "K"))
CUDABackend.make_ptx = functools.partialmethod(functools.partial(wrapped))""",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("patch", PATCHES)
@pytest.mark.slow
def test_an_edit_shows_however_its_code_is_wrapped(patch, wrapper, tmp_path):
    if wrapper == "functools.cache" and patch == "a stage of the backend":
        wrapper = "itself"  # a stage's arguments cannot be hashed
    source = WRAPPERS[wrapper] + PATCHES[patch]
    sources = ["", *(source.replace("K", number) for number in ("22222", "33333", "22222"))]
    seen = forked_starts(PRELUDE, tmp_path, *(each + KERNEL for each in sources))
    assert [each[0][0] for each in seen] == [[77777], [22222], [33333], [22222]], seen


def test_one_of_its_methods_in_place_of_another_shows(tmp_path):
    swap = "from triton.language import semantic\nsemantic.TritonSemantic.add = semantic.TritonSemantic.%s"
    sources = ["\n\n" + KERNEL, swap % "mul" + "\n" + KERNEL, "\n\n" + KERNEL]
    seen = forked_starts(PRELUDE, tmp_path, *sources)
    assert seen == [
        [[[77777], False], "miss"],
        [[[77777], True], "miss"],
        [[[77777], False], "hit"],
    ]


def test_after_a_late_switch_a_swap_in_a_table_shows_and_entries_are_shared(tmp_path):
    kernel = KERNEL.replace("tl.load(x) + 77777", "min(tl.load(x), 77777)").replace("mul.", "max.")
    (tmp_path / "kernels.py").write_text(PRELUDE + kernel)
    prelude = f"{PRELUDE}from kernels import answer\n"
    swap = "names = code_generator.CodeGenerator.builtin_namespace; names['min'] = names['max']"
    early = late_starts(f"graphkey.install()\n{prelude}", tmp_path, "pass")
    assert early + late_starts(prelude, tmp_path, swap, "pass") == [
        [[[77777], False], "miss"],
        [[[77777], True], "miss"],
        [[[77777], False], "hit"],
    ]
