"""The front end for PyTorch. Its parts are imported on use, as others need only `accepts`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from graphkey._models.formats.frontend import Traits
from graphkey.plugin import Frontend, Source

if TYPE_CHECKING:
    from graphkey._models.graph.model import Model


class Pt2(Frontend):
    def accepts(self, source: Source, head: bytes) -> bool:
        if not head.startswith(b"PK\x03\x04"):
            return head.startswith(b'{"graphkey pt2":')
        from graphkey._runtimes.torch.pt2.archive import is_pt2

        return (source.path or "").endswith(".pt2") or is_pt2(source.main)

    def read(self, source: Source) -> Model:
        from graphkey._runtimes.torch.pt2.reader import read_pt2

        return read_pt2(source)

    def encode(self, model: object) -> Source | None:
        export = sys.modules.get("torch.export")
        if export is None or not isinstance(model, export.ExportedProgram):
            return None
        from graphkey._runtimes.torch.pt2.memory import serialize

        return serialize(model)

    def examine(self, model: Model) -> Traits:
        from graphkey._runtimes.torch.pt2.interface import examine

        return examine(model)
