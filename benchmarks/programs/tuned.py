"""A matrix product that Triton tunes over 18 configurations. It needs a GPU."""

import itertools
import json
import time

import torch
import triton
import triton.language as tl

CHOICES = itertools.product((32, 64, 128), (2, 3, 4), (4, 8))


@triton.autotune([triton.Config({"BLOCK": b}, w, s) for b, s, w in CHOICES], ["size"])
@triton.jit
def product(x, y, size, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(0, size, BLOCK):
        inner = step + tl.arange(0, BLOCK)
        left = tl.load(x + rows * size + inner[None, :])
        total += tl.dot(left, tl.load(x + inner[:, None] * size + columns))
    tl.store(y + rows * size + columns, total)


x = torch.ones(2048, 2048, dtype=torch.half, device="cuda")
y, began = torch.empty_like(x), time.perf_counter()
product[lambda chosen: (len(x) // chosen["BLOCK"],) * 2](x, y, len(x))
print(json.dumps({"answer": y[0, 0].item(), "last": time.perf_counter() - began}))
