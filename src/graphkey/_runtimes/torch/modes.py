"""PyTorch's global modes, and the variables that its native code reads."""

import contextlib
import warnings
from collections.abc import Collection
from typing import Any

import torch

from graphkey.plugin import environment, option_text

_GPU_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "NVIDIA_TF32_OVERRIDE")


def global_modes(devices: Collection[str]) -> dict[str, str]:
    """What steers how operators are traced, decomposed and scheduled."""
    backends, kinds = torch.backends, sorted({device.partition(":")[0] for device in devices})
    modes = {
        "default dtype": torch.get_default_dtype(),
        "default device": torch.get_default_device(),
        "matmul precision": (backends.fp32_precision, backends.mkldnn.matmul.fp32_precision),
        "deterministic": torch.are_deterministic_algorithms_enabled()
        and ("fills" if torch.utils.deterministic.fill_uninitialized_memory else True),
        "mkldnn": (backends.mkldnn.enabled, backends.mkldnn.conv.fp32_precision),
        "attention kernels": (backends.cuda.flash_sdp_enabled(), backends.cuda.math_sdp_enabled()),
        "attention order": attention_order(),
        "other kernels": (torch._C._get_nnpack_enabled(), torch._C._get_overrideable_sdp_enabled()),
        "attention reduction": backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        "hooks on every module": has_global_hooks(),
        "einsum": backends.opt_einsum.is_available()
        and backends.opt_einsum.enabled
        and backends.opt_einsum.strategy,
        **{f"autocast {kind}": autocast_dtype(kind) for kind in kinds},
    }
    if "cuda" in kinds:
        matmul = backends.cuda.matmul
        modes |= {
            "cuda matmul": (
                matmul.fp32_precision,
                matmul.allow_fp16_reduced_precision_reduction,
                matmul.allow_bf16_reduced_precision_reduction,
            ),
            "multiprocessors kept free": torch._C._get_sm_carveout_experimental(),
            "cudnn": (
                backends.cudnn.enabled,
                backends.cudnn.version(),
                backends.cudnn.deterministic,
                backends.cudnn.conv.fp32_precision,
            ),
            "cuda attention kernels": (
                backends.cuda.mem_efficient_sdp_enabled(),
                backends.cuda.cudnn_sdp_enabled(),
            ),
        }
    variables = environment(*_GPU_VARIABLES) if "cuda" in kinds else {}
    return variables | {
        name: option_text([*map(str, mode)]) if isinstance(mode, tuple) else str(mode)
        for name, mode in modes.items()
    }


def attention_order() -> str:
    return " ".join(str(int(each)) for each in torch._C._get_sdp_priority_order())


def settle_attention_order() -> None:
    """Torch reorders its kernels the first time that it chooses one for a GPU, as in a trace."""
    query = torch.empty(1, 1, 8, 8, device="cuda")
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        torch._fused_sdp_choice(query, query, query)


def has_global_hooks() -> bool:
    """They also run around the graphs inside a graph, such as the branches of `torch.cond`."""
    return bool(torch.nn.modules.module._has_any_global_hook())


def modes_of_a_call() -> tuple[Any, ...]:
    """Those of `global_modes` that change what an operator gives, and what watches operators."""
    state = torch._C
    return (
        torch.get_default_dtype(),
        autocast_dtype("cpu"),
        autocast_dtype("cuda"),
        state._get_deterministic_algorithms(),
        state._get_fp32_precision_getter("mkldnn", "matmul"),
        state._get_fp32_precision_getter("cuda", "matmul"),
        state._len_torch_dispatch_stack(),
        state._len_torch_function_stack(),
        state._are_functorch_transforms_active(),
        torch.autograd.forward_ad._current_level,
    )


def autocast_dtype(kind: str) -> Any:
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
