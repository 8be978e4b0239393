"""What Triton's kernels choose when they first run. Inductor keeps that in files beside them."""

import os
import shutil
import weakref
from typing import Any

from torch._inductor.runtime.cache_dir_utils import cache_dir

from graphkey._runtimes.torch.inductor.artifact import TUNING, Artifact, thread

# The file that each kernel's choice goes to, and the artifacts that have the kernel.
_awaited: dict[str, weakref.WeakSet[Artifact]] = {}


def restore(artifact: Artifact) -> None:
    """A file's name is a digest of its kernel, so it can be meant for no other."""
    for name, path in artifact.files(TUNING).items():
        place = os.path.join(cache_dir(), name.removeprefix(f"{TUNING}/"))
        if not os.path.exists(place):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            shutil.copyfile(path, partial := f"{place}.{os.getpid()}")
            os.replace(partial, place)


def note_kernel(
    original: Any, compiler: Any, name: str, source: str, *rest: Any, **named: Any
) -> Any:
    """Generated code hands over each of its kernels here, that of a backward graph too."""
    if artifact := thread.artifact:
        from torch._inductor import codecache
        from torch._inductor.runtime.autotune_cache import AutotuneCache

        kernel = codecache.get_path(codecache.code_hash(source.strip()), "py")[2]
        path = AutotuneCache.create({"autotune_remote_cache": False}, kernel, "").local_cache[1]
        _awaited.setdefault(path, weakref.WeakSet()).add(artifact)
        if os.path.exists(path):  # it will not be tuned, and so not saved, again
            _add(artifact, path)
    return original(compiler, name, source, *rest, **named)


def save(original: Any, cache: Any, *arguments: Any, **named: Any) -> None:
    original(cache, *arguments, **named)
    for artifact in list(_awaited.get(cache.local_cache[1], ())) if cache.local_cache else ():
        _add(artifact, cache.local_cache[1])
        if keep := artifact.keep and artifact.keep():
            keep()


def _add(artifact: Artifact, path: str) -> None:
    if not artifact.file(name := "/".join((TUNING, *path.split(os.sep)[-2:]))):
        artifact.added[name] = path
