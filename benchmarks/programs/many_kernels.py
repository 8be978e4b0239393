"""100 Triton kernels for an H100: softmax and a matrix product, each at many sizes."""

import itertools
import json
import os
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def softmax(x, y, size, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * size + columns
    row = tl.load(x + at, columns < size, -float("inf"))
    raised = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, raised / tl.sum(raised, 0), columns < size)


@triton.jit
def product(x, y, size, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * size + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(0, size, BLOCK):
        total += tl.dot(tl.load(x + at + step), tl.load(y + at + step * size))
    tl.store(y + at, total)


def note(event, arguments):
    if event == "subprocess.Popen" and arguments[1][0] != sys.executable:
        programs.append(os.path.basename(arguments[1][0]))


programs, answer = [], []
sys.addaudithook(note)
kinds, warps = ("*fp16", "*bf16", "*fp32"), (2, 4, 8)
cases = [
    *itertools.product([softmax], kinds, [2**n for n in range(4, 13)], warps),
    *itertools.product([product], kinds, (16, 32, 64), warps),
]
for kernel, kind, block, count in cases[:100]:
    types = {"x": kind, "y": kind, "size": "i32", "BLOCK": "constexpr"}
    source, options = ASTSource(kernel, types, {"BLOCK": block}), {"num_warps": count}
    compiled = triton.compile(
        source, GPUTarget("cuda", 90, 32), options | {"enable_fp_fusion": True}
    )
    answer.append(compiled.asm["ptx"].partition(".file")[0].count(";"))
print(json.dumps({"answer": answer, "programs": programs}))
