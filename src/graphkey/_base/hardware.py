"""Names for the hardware that an artifact is compiled for."""

import functools
import platform
import sys

from graphkey._base.errors import Cause, UncacheableError

_MODEL_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part", "cpu", "uarch")
_FEATURE_FIELDS = ("flags", "Features", "features", "isa")
# These come and go with kernels, microcode and hypervisors, and no compiler looks at them.
# A flag that is not listed counts.
_NOT_INSTRUCTIONS = frozenset(
    """aperfmperf arat arch_capabilities arch_perfmon constant_tsc cpuid cpuid_fault flush_l1d ht
    hypervisor ibpb ibrs ibrs_enhanced invpcid_single md_clear nonstop_tsc pti rep_good ssbd stibp
    svm tsc_adjust tsc_deadline_timer tsc_known_freq tsc_reliable vmx x2apic xtopology""".split()
)
# Nearly every x86 server since 2015 has these. The names are Linux's.
BASELINE = "x86-64-v3"
BASELINE_FEATURES = frozenset(
    "abm avx avx2 bmi1 bmi2 cx16 f16c fma lahf_lm movbe pni popcnt sse4_1 sse4_2 ssse3".split()
)
_VECTOR_FEATURES = ("avx", "avx2", "avx512f")


@functools.cache
def cpu() -> dict[str, str]:
    model, features = _from_proc() or _from_system()
    # Under an emulator, /proc describes the host. numpy has asked the processor itself.
    asked = getattr(sys.modules.get("numpy._core._multiarray_umath"), "__cpu_features__", {})
    features -= {name for name in _VECTOR_FEATURES if not asked.get(name.upper(), True)}
    return {
        "system": f"{sys.platform} {platform.machine()}",
        "cpu": model,
        "cpu features": " ".join(sorted(features - _NOT_INSTRUCTIONS)),
    }


def has_baseline() -> bool:
    features = set(cpu()["cpu features"].split())
    # Other systems name the features in their own ways, and no CPU has AVX2 without the rest.
    return (BASELINE_FEATURES if sys.platform == "linux" else {"avx2"}) <= features


def check_baseline() -> None:
    """A machine that cannot run the baseline's code must not be served it."""
    if not has_baseline():
        raise UncacheableError(f"this CPU lacks the baseline, {BASELINE}", Cause.HARDWARE)


def on_baseline(name: str = BASELINE) -> dict[str, str]:
    """In place of `cpu()`, for a portable artifact."""
    return {"system": cpu()["system"], "baseline": name}


def float_mode() -> dict[str, str]:
    """This thread's arithmetic mode, if it is unusual. A compiler folds constants in it."""
    tiny, one, below_a_step = sys.float_info.min, sys.float_info.epsilon * 2**52, 2.0**-60
    modes = {
        "denormals are zero": tiny / 2 * 2 != tiny,
        "rounds up": one + below_a_step != one,
        "rounds down": one - below_a_step != one,
        "rounds away below zero": -one - below_a_step != -one,
    }
    found = ", ".join(mode for mode, holds in modes.items() if holds)
    return {"float mode": found} if found else {}


def _from_proc() -> tuple[str, set[str]] | None:
    try:
        # The first processor only: the kernel takes milliseconds to describe a hundred.
        with open("/proc/cpuinfo", "rb", buffering=0) as file:
            text = b""
            while b"\n\n" not in text and (more := file.read(4096)):
                text += more
    except OSError:
        return None
    lines = (line.partition(":") for line in text.decode("latin-1").split("\n\n")[0].splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    features = {flag for name in _FEATURE_FIELDS for flag in fields.get(name, "").split()}
    model = " ".join(fields[name] for name in _MODEL_FIELDS if name in fields)
    return (model, features) if model or features else None


def _from_system() -> tuple[str, set[str]]:
    import importlib

    import numpy as np

    package = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    detected = importlib.import_module(f"{package}._multiarray_umath").__cpu_features__
    features = {name.lower() for name, present in detected.items() if present}
    return _mac_brand() if sys.platform == "darwin" else platform.processor(), features


def _mac_brand() -> str:
    import ctypes

    brand, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    sysctl = ctypes.CDLL(None).sysctlbyname
    sysctl(b"machdep.cpu.brand_string", brand, ctypes.byref(size), None, ctypes.c_size_t(0))
    return brand.value.decode()
