"""Keys and entries for an external compiler: one that is not a backend."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from graphkey._backends.protocol import Backend, Details
from graphkey._backends.request import Request
from graphkey._base.errors import UsageError
from graphkey._base.settings import Settings
from graphkey._cache.key import Key
from graphkey._cache.outcomes import Bypass
from graphkey._cache.result import Result
from graphkey._cache.snapshot import Snapshot
from graphkey._cache.start import start
from graphkey._cache.uncached import load_uncached
from graphkey._frontends.source import IN_MEMORY, Source

Build = Callable[[Path], object]


class ExternalCompiler(Backend):
    """Its version and hardware are whatever the caller says, and its artifact is a folder."""

    formats = ("unread",)

    def __init__(self, name: str, build: Build | None = None) -> None:
        self.registered_name = name
        self._build = build

    def version(self) -> str:
        return ""

    def target(self, options: Any) -> Mapping[str, str]:
        return {}

    def build(self, request: Request, folder: Path) -> None:
        assert self._build is not None
        made = self._build(folder)
        if isinstance(made, bytes):
            (folder / "artifact").write_bytes(made)
        if not os.listdir(folder):
            raise UsageError("the build function neither wrote into its folder nor returned bytes.")

    def load(self, request: Request, folder: Path, details: Details) -> Path:
        return folder

    def run(self, *arguments: Any, **named: Any) -> NoReturn:
        raise UsageError(
            "graphkey cannot run what another compiler built. Use the result's `path`."
        )


def get_or_build(settings: Settings, key: Key, build: Build) -> Result:
    if not isinstance(key, Key):
        raise UsageError("get_or_build takes a key from Cache.key, not its hex digits alone.")
    # A backend's key must never lead to what somebody else made under it.
    own = key.extended({"built by": "the caller"}) if key.components.get("version") else key
    source = Source(key.source.get("name") or IN_MEMORY, b"")
    compiler, request = (
        ExternalCompiler(key.components.get("backend", ""), build),
        Request(source, {}),
    )
    settings = settings._replace(verify=False)  # there is no way to run it
    ended = start(request, compiler, settings, snapshot=Snapshot(source), key=own)
    if not isinstance(ended.outcome, Bypass):
        folder = Path(ended.outcome.entry.artifact)
    elif not (isinstance(folder := ended.outcome.loaded, Path) and folder.is_dir()):
        folder = load_uncached(request, compiler)  # a draft goes with its staging folder
    return Result(
        ended.name,
        ended.reason,
        key,
        folder=str(folder),
        tier=getattr(ended.outcome, "tier", None),
        seconds=ended.seconds,
        seconds_saved=ended.seconds_saved,
        load=lambda: folder,
        run=compiler.run,
    )
