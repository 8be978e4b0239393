"""Which code is Triton's own, and in which parts of it a program's changes count."""

import os
import re
from typing import Any

import triton

from graphkey.plugin.code import Library, Runtime, looking

FOLDER = os.path.dirname(triton.__file__) + os.sep
_SKIPPED = {
    "settings are keyed by their values": r"knobs",
    "it finds, launches or times kernels": r"runtime\.(autotuner|cache|driver|_allocation)|testing",
    "it lists every kernel": r"runtime\.jit\._triton_jit_function_registry",
    "it is the card's, or another maker's": r"backends\.(amd|(nvidia\.)?driver)",
    "it is for another program": r"profiler|tools\.(compile|link|disasm)|runtime\.interpreter",
}
_SKIPPED_PLACE = re.compile(rf"triton\.({'|'.join(_SKIPPED.values())})\b.*")


class _Triton(Library):
    packages = ("triton",)
    dependencies = ("graphkey", "numpy")
    variables = ("TRITON_",)

    def is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] == "triton"

    def is_own_file(self, file: str) -> bool:
        return file.startswith(FOLDER)

    def skips(self, place: str) -> bool:
        return bool(_SKIPPED_PLACE.fullmatch(place))

    def opens(self, value: Any) -> bool:
        """A kernel keeps its compiles and its digest, and an edit of it shows in its source."""
        return super().opens(value) and "raw_src" not in looking.attributes_of(value)

    def code_in(self, value: Any) -> list[Any]:
        held = looking.attributes_of(value)
        return [held["fn"]] if "fn" in held else []


RUNTIME = Runtime(_Triton())
