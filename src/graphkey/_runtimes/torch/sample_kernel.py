"""The hand-written kernel of `graphkey selftest`, apart because it needs Triton."""

import triton
import triton.language as tl

_CHOICES = [triton.Config({"BLOCK": size}) for size in (64, 256)]


@triton.autotune(_CHOICES, [], restore_value=["x"])  # type: ignore[untyped-decorator]
@triton.jit  # type: ignore[untyped-decorator]
def tripled(x, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at) * 3)
