"""Everything of Triton's that graphkey replaces."""

import functools
import inspect
from typing import Any

import triton

from graphkey._runtimes.triton import building
from graphkey._runtimes.triton.library import RUNTIME
from graphkey.plugin import Patch, Patches, Subject, check_version, intercept

OLDEST, NEWEST = "3.6", "3.9"
_signature = functools.cache(inspect.signature)


def install() -> None:
    check_version("triton", triton.__version__, OLDEST, NEWEST, checked_by="triton")
    RUNTIME.changes.watch()
    with RUNTIME.changes.by_the_library():
        PATCHES.install()


def _compile(plain: Any, *arguments: Any, **named: Any) -> Any:
    call = functools.partial(plain, *arguments, **named)

    def job() -> Any:
        from graphkey._runtimes.triton.kernels import KernelJob

        return KernelJob(call, _signature(plain).bind(*arguments, **named).arguments)

    def plainly() -> Any:
        return building.kernel_bypass(call, arguments[0] if arguments else named.get("src"))

    with RUNTIME.changes.by_the_library():
        return intercept(job, plainly, Subject("a kernel", "triton"))


class _Unasked:
    """An autotuner's `cache_results` where the program has left it off. It leads to `_tune`."""


def _make_tuner(plain: Any, tuner: Any, /, *arguments: Any, **named: Any) -> None:
    plain(tuner, *arguments, **named)
    if not (tuner.cache_results or triton.knobs.runtime.interpret):
        tuner.cache_results = _Unasked


def _tune(plain: Any, tuner: Any, tuning_key: Any, configs: Any, tune: Any) -> Any:
    """Gives whether an earlier result was used."""

    def job() -> Any:
        from graphkey._runtimes.triton.tuning import TuningJob

        return TuningJob(tuner, tuning_key, configs, tune)

    def plainly() -> Any:
        if tuner.cache_results is not _Unasked:
            return plain(tuner, tuning_key, configs, tune)
        tune()
        return False

    return intercept(job, plainly, Subject("the tuning of a kernel", "triton"))


def _build_helper(plain: Any, *arguments: Any, **named: Any) -> Any:
    call = functools.partial(plain, *arguments, **named)

    def given() -> Any:
        return _signature(plain).bind(*arguments, **named).arguments

    def job() -> Any:
        from graphkey._runtimes.triton.helpers import HelperJob

        return HelperJob(call, given())

    had, building.thread.own_helper = building.thread.own_helper, None
    plainly = functools.partial(building.helper_bypass, call, given, had)
    return intercept(job, plainly, Subject("a helper module", "triton"))


PATCHES = Patches(
    "Triton",
    *(
        Patch(f"triton{part}", "compile", _compile)
        for part in ("", ".compiler", ".compiler.compiler")
    ),
    Patch("triton.compiler.compiler", "get_cache_key", building.cache_key),
    Patch("triton.compiler.compiler", "get_cache_manager", building.kernel_folder),
    Patch("triton.compiler.code_generator", "CodeGenerator.__init__", building.generator),
    Patch("triton.runtime.autotuner", "Autotuner.__init__", _make_tuner),
    Patch("triton.runtime.autotuner", "Autotuner.check_disk_cache", _tune),
    Patch("triton.runtime.build", "get_cache_manager", building.helper_folder),
    Patch("triton.runtime.build", "_build", _build_helper),
)
