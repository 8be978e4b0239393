"""An operator that is made of a Triton kernel, as PyTorch's manual writes one."""

import torch
import triton
import triton.language as tl
from torch.library import triton_op, wrap_triton


@triton.jit
def doubling(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < count) * 2, mask=at < count)


@triton_op("zoo::doubled", mutates_args={})
def doubled(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    wrap_triton(doubling)[(triton.cdiv(x.numel(), 256),)](x, y, x.numel(), BLOCK=256)
    return y
