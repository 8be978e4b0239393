"""Optimized graphs that suit every CPU of an architecture.

Up to the level `extended`, onnxruntime's rewrites do not look at the CPU's features. The later ones
lay out convolutions for its vector width, and those are left for load time.
"""

from typing import Any

import onnxruntime

from graphkey._runtimes.onnxruntime.options import SAVE_PACKED, Setup
from graphkey._runtimes.onnxruntime.providers import accelerators
from graphkey.plugin import Cause, Request, UncacheableError

_EXTENDED = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
_FOLLOW_THE_CPU = ("session.x64quantprecision", SAVE_PACKED, "session.graph_optimization_level")


def portable_setup(request: Request) -> Setup:
    setup: Setup = request.options
    if names := list(accelerators(setup.providers, setup.plugin)):
        raise UncacheableError(
            f"{names[0]} compiles for the hardware that it finds", Cause.HARDWARE
        )
    for name in _FOLLOW_THE_CPU:
        if setup.config.get(name, "0") != "0":
            raise UncacheableError(
                f"the option {name} can make the graph depend on the CPU", Cause.HARDWARE
            )
    # An `.ort` file is not laid out when it is loaded.
    if finishes_on_load(request) and (request.summary.draws or setup.form == "ort"):
        raise UncacheableError(
            "it must be kept as .ort, which fixes the layout of convolutions", Cause.HARDWARE
        )
    return setup._replace(portable=True)


def finishes_on_load(request: Request) -> bool:
    setup: Setup = request.options
    later = setup.properties["graph_optimization_level"].value > _EXTENDED.value
    return later and bool(request.summary.facts.get("layout matters"))


def level_to_save(setup: Setup) -> Any:
    level = setup.properties["graph_optimization_level"]
    return _EXTENDED if setup.portable and level.value > _EXTENDED.value else level
