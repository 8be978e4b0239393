"""Keys and entries for a compiler that is not a backend."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from graphkey._backends.protocol import Backend
from graphkey._base.errors import UsageError
from graphkey._base.settings import Settings
from graphkey._cache.bypass import Bypass
from graphkey._cache.call import Call
from graphkey._cache.compilation import private_folder
from graphkey._cache.job import Job
from graphkey._cache.result import Result
from graphkey._keys.key import Key

Build = Callable[[Path], object]


def _not_runnable(*_: Any, **__: Any) -> NoReturn:
    raise UsageError("graphkey cannot run what another compiler built. Use the result's `path`.")


class ForeignCompiler(Backend):
    """Only ever asked for a key. Its version and hardware are whatever the caller says."""

    build = load = run = _not_runnable

    def version(self) -> str:
        return ""

    def target(self, options: Any) -> Mapping[str, str]:
        return {}


def get_or_build(settings: Settings, key: Key, build: Build) -> Result:
    if not isinstance(key, Key):
        raise UsageError("get_or_build takes a key from Cache.key, not its hex digits alone.")
    call = Call(settings, key.source.get("name") or "the model in memory")
    call.key = key
    # A backend's key must never lead to what somebody else made under it.
    own = (
        Key(key.components | {"built by": "the caller"}, key.source)
        if key.components.get("version")
        else key
    )
    builder = functools.partial(_fill, build)
    try:
        job = Job(own, lambda: [builder], lambda folder, details: None)
        found = call.shelf.obtain(job, load=False)
    except Bypass as bypass:
        if bypass.build_error:
            raise bypass.build_error from None
        folder = private_folder()
        builder(folder, folder)
        result = call.bypassed(bypass, folder, _not_runnable)
        result._folder = str(folder)
        return result
    return call.served(found, lambda: Path(found.entry.artifact), _not_runnable)


def _fill(build: Build, folder: Path, scratch: Path) -> None:
    made = build(folder)
    if isinstance(made, bytes):
        (folder / "artifact").write_bytes(made)
    if not os.listdir(folder):
        raise UsageError("the build function neither wrote into its folder nor returned bytes.")
