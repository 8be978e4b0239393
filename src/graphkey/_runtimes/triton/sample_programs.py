"""What `graphkey selftest` runs. It takes a device, and prints numbers."""

import json
import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit  # type: ignore[untyped-decorator]
def tripled(x, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at) * 3)


def launched() -> list[float]:
    import torch

    choices = [triton.Config({"BLOCK": size}) for size in (64, 256, 1024)]
    tuned = triton.autotune(choices, [], restore_value=["x"])(tripled)
    tuned[lambda chosen: (1024 // chosen["BLOCK"],)](x := torch.arange(1024.0, device="cuda"))
    return list(x.tolist())


def compiled() -> list[float]:
    source = triton.compiler.ASTSource(
        tripled, {"x": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": 1024}
    )
    code = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    return [code.count(word) for word in ("ld.global", "mul.", "st.global")]


if __name__ == "__main__":
    print(json.dumps(launched() if sys.argv[1] == "cuda" else compiled()))
