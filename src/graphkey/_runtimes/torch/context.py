"""All that compiled code depends on but for its graph. Every key of `torch.compile` holds this."""

import re
from collections.abc import Collection

import torch

from graphkey._runtimes.torch import configuration, extensions, modes, patched, release
from graphkey._runtimes.torch.machine import machine
from graphkey.plugin import Cause, UncacheableError

# With such a setting the ranks talk while they compile, so either all of them must compile or none.
_RANKS_COMPILE_TOGETHER = re.compile(
    "_ranks|rank0|spmd_check|distributed_max_autotune|overlap_scheduling|compiler_collectives"
)


def options(devices: Collection[str], *, of_a_trace: bool = False) -> dict[str, str]:
    """Raises UncacheableError under a setting that no entry can serve."""
    settings = configuration.changed_settings(modules=configuration.EVERY_MODULE, whole=of_a_trace)
    _check_cacheable(settings)
    chosen = {
        **modes.global_modes(devices),
        **settings,
        **extensions.keyed_extensions(of_a_trace=of_a_trace),
        "gradients": str(torch.is_grad_enabled()),
    }
    return {
        "version": release.torch_build(),
        "torch's source": release.source_digest(),
        "torch's operators": patched.operator_table(),
        **{f"option {name}": text for name, text in chosen.items()},
    }


def target(devices: Collection[str], *, portable: bool) -> dict[str, str]:
    described = machine(devices, portable=portable)
    if "cpu" in devices and not portable:
        described["threads"] = str(torch.get_num_threads())
    return {f"target {name}": text for name, text in described.items()}


def _check_cacheable(settings: dict[str, str]) -> None:
    config = torch._inductor.config
    if config.force_disable_caches:
        raise UncacheableError("force_disable_caches is set", Cause.OPTIONS)
    if torch._functorch.config.bundled_autograd_cache:
        raise UncacheableError("the program keeps what it compiles by itself", Cause.OPTIONS)
    if config.freezing and not torch.is_grad_enabled():
        raise UncacheableError(
            "Inductor's freezing compiles the weights into the code", Cause.OPTIONS
        )
    for name, text in settings.items():
        if _RANKS_COMPILE_TOGETHER.search(name.lower()) and text not in ("False", "0", "None"):
            raise UncacheableError(f"with {name}, all ranks have to compile together", Cause.RANKS)
