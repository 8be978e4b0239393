"""What Triton's kernels choose when they first run. Inductor keeps that in files beside them."""

import os
import re
import shutil
import weakref
from collections.abc import Callable
from typing import Any

from torch._inductor.runtime.cache_dir_utils import cache_dir

from graphkey._runtimes.torch.inductor.artifact import GRAPH, TUNING, Artifact

# The folders of each artifact's kernels, and what to call when the artifact has gained a file.
_watched = weakref.WeakKeyDictionary[Artifact, tuple[set[str], Any]]()


def restore(artifact: Artifact) -> None:
    """A file's name is a digest of its kernel, so it can be meant for no other."""
    for name, path in artifact.files(TUNING).items():
        place = os.path.join(cache_dir(), name.removeprefix(f"{TUNING}/"))
        if not os.path.exists(place):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            shutil.copyfile(path, partial := f"{place}.{os.getpid()}")
            os.replace(partial, place)


def watch(artifact: Artifact, keep: Callable[[], None]) -> None:
    sources = "\n".join(graph.source_code for graph, _ in artifact.pickles(GRAPH))
    if folders := set(re.findall(r"(?m)^# kernel path: .*?(\w+)[/\\]\w+\.py$", sources)):
        _watched[artifact] = folders, weakref.WeakMethod(keep)


def save(original: Any, cache: Any, *arguments: Any, **named: Any) -> None:
    original(cache, *arguments, **named)
    if cache.local_cache:
        folder, file = (path := cache.local_cache[1]).split(os.sep)[-2:]
        for artifact, (folders, keep) in list(_watched.items()):
            if folder in folders and (alive := keep()):
                artifact.added[f"{TUNING}/{folder}/{file}"] = path
                alive()
