"""Triton for `warm` and `selftest`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from graphkey.plugin import Jit, check_version

NO_CARD = "no card"


class Triton(Jit):
    def devices(self) -> Sequence[str]:
        import triton

        from graphkey._runtimes.triton import hook

        check_version("triton", triton.__version__, hook.OLDEST, hook.NEWEST, checked_by="triton")
        try:
            return [triton.runtime.driver.active.get_current_target().backend]
        except (RuntimeError, ImportError):
            return [NO_CARD]

    def programs(self, device: str) -> Mapping[str, Sequence[str]]:
        path = str(Path(__file__).with_name("sample_programs.py"))
        return {"a compile" if device == NO_CARD else "a tuned kernel": [path, device]}
