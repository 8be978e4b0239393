"""An exported module as a job. Its code holds no weights, so none is read or written down."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from graphkey._base.blob import MemoryBlob
from graphkey._models.caching.job import ModelJob
from graphkey._models.caching.snapshot import Snapshot
from graphkey._models.formats.reading import read_model, summarize
from graphkey._models.identity.digests import Identity
from graphkey._models.identity.leaves import Outlines
from graphkey._runtimes.torch import recording
from graphkey._runtimes.torch.aot.backend import Inductor, Options
from graphkey._runtimes.torch.aot.inputs import torch_dtype
from graphkey._runtimes.torch.pt2.archive import open_archive
from graphkey.plugin import Cause, Key, Request, Source, UncacheableError


class ModuleJob(ModelJob):
    def __init__(self, source: Source, settings: dict[str, Any]) -> None:
        snapshot = Snapshot(source, summarize(Identity(read_model(source), Outlines())))
        snapshot.label = source.name
        super().__init__(Request(source, Options(settings)), Inductor(), snapshot)
        self.identified(snapshot)

    def meanwhile(self) -> Callable[[], Any]:
        return lambda: Inductor().reference(self.request)

    def write_down(self, folder: Path, key: Key) -> dict[str, Any]:
        source = self.request.source
        if Inductor().has_custom_operators(self.request):
            raise UncacheableError(
                "it has a custom operator, which another process lacks", Cause.CODE
            )
        views = open_archive(source, with_program=False).views.values()
        dtypes = {view.storage: view.dtype for view in views}
        names = json.loads(source.main.whole())["storages"]
        content = {
            "name": source.name,
            "program": source.main.whole(),
            "storages": {name: (source.sibling(name).size, dtypes[name]) for name in names},
            "settings": self.request.options.settings,
        }
        return recording.write("exported", content, folder, key)


def exported_job(
    name: str, program: bytes, storages: dict[str, tuple[int, str]], settings: dict[str, Any]
) -> ModuleJob:
    """With made-up weights, on which its code is proved."""
    random = torch.Generator().manual_seed(0)

    def made_up(size: int, dtype: Any) -> MemoryBlob:
        count = -(-size // dtype.itemsize)
        numbers = (
            torch.rand(count, generator=random) / 50
            if dtype.is_floating_point
            else torch.zeros(count)
        )
        return MemoryBlob(memoryview(numbers.to("cpu", dtype).view(torch.uint8).numpy())[:size])

    siblings = {each: made_up(size, torch_dtype(dtype)) for each, (size, dtype) in storages.items()}
    return ModuleJob(Source(name, program, siblings=siblings), settings)
