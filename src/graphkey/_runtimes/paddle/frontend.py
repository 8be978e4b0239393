"""The front end for Paddle. Its parts are imported on use, as other formats need only `accepts`."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from graphkey._base.blob import MemoryBlob
from graphkey._models.formats.frontend import Traits
from graphkey._models.formats.source import IN_MEMORY
from graphkey.plugin import Frontend, ModelError, Source

if TYPE_CHECKING:
    from graphkey._models.graph.model import Model

_OTHER_FILES = {
    ".pdmodel": "a program of Paddle 2, a version that is not supported. Save it with Paddle 3",
    ".pdiparams": "a Paddle model's parameters. Name its .json file, or the prefix of both",
    ".pdparams": "a Paddle checkpoint, which has no program. Export it with paddle.jit.save",
}


class Paddle(Frontend):
    def accepts(self, source: Source, head: bytes) -> bool:
        return _is_program(head) or _suffix(source) in _OTHER_FILES

    def read(self, source: Source) -> Model:
        if other := _OTHER_FILES.get(_suffix(source)):
            raise ModelError(f"it is {other}")
        from graphkey._runtimes.paddle.reader import read_paddle

        return read_paddle(source)

    def locate(self, path: str) -> str | None:
        """Paddle names a model by the prefix that its files share."""
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(f"{path}.json"):
                with open(f"{path}.json", "rb") as file:
                    if _is_program(file.read(512)):
                        return f"{path}.json"
        return f"{path}.pdmodel" if os.path.isfile(f"{path}.pdmodel") else None

    def encode(self, model: object) -> Source | None:
        if not any(kind.__module__.partition(".")[0] == "paddle" for kind in type(model).__mro__):
            return None
        from graphkey._runtimes.paddle.memory import serialize

        program, parameters = serialize(model)
        return Source(IN_MEMORY, program, siblings={".pdiparams": MemoryBlob(parameters)})

    def examine(self, model: Model) -> Traits:
        from graphkey._runtimes.paddle.effects import examine

        return examine(model)


def _is_program(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"base_code"' in head


def _suffix(source: Source) -> str:
    return os.path.splitext(source.path or "")[1]
