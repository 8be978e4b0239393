"""Which code is JAX's own, and which of a program's changes to it could alter a lowering."""

import os
import re
import types
from typing import Any

import jax
import jaxlib
from jax._src import core
from jax._src.interpreters import mlir

from graphkey._runtimes.jax import primitives
from graphkey.plugin.code import Change, Library, Runtime, looking

FOLDERS = (jax.__path__[0] + os.sep, jaxlib.__path__[0] + os.sep)
_SKIPPED = {
    "settings are keyed by their values": "config",
    "it finds devices, or runs or measures what was compiled": """xla_bridge distributed profiler
        monitoring compilation_cache logging_config clusters cloud_tpu_init""",
}
_SKIPPED_PLACE = re.compile(rf"jax\._src\.({'|'.join(' '.join(_SKIPPED.values()).split())})\b.*")


class _Jax(Library):
    packages = ("jax",)

    def is_own_module(self, name: str) -> bool:
        return name.partition(".")[0] in ("jax", "jaxlib")

    def is_own_file(self, file: str) -> bool:
        return file.startswith(FOLDERS)

    def skips(self, place: str) -> bool:
        return bool(_SKIPPED_PLACE.fullmatch(place))

    def opens(self, value: Any) -> bool:
        return type(value) is core.Primitive

    def is_state(self, change: Change) -> bool:
        """A program may tell JAX of primitives and types of its own. No short key has those."""
        if change.holder.had(change.key):
            return False
        if not change.holder.is_a_table:  # it imports some of jaxlib's modules when they are used
            is_a_module = looking.is_a(change.value, types.ModuleType)
            return is_a_module and self.is_own_module(looking.home_of(change.value))
        if change.holder.module is not vars(mlir):
            return True
        if looking.is_a_class(change.key):
            return self.is_foreign(change.key) and looking.name_of(change.key)[0] != "numpy"
        added = change.value if change.key is None else change.key
        return looking.is_a(added, core.Primitive) and not primitives.is_jaxs(added)


RUNTIME = Runtime(_Jax())
