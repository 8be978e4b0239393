"""One kernel's compile as a job. Its value is Triton's `CompiledKernel`."""

import json
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime import cache, driver

from graphkey._runtimes.triton import building, key
from graphkey._runtimes.triton.library import RUNTIME
from graphkey._runtimes.triton.reading import is_inductors
from graphkey.plugin import (
    Cause,
    Draft,
    Entry,
    Job,
    Key,
    Manifest,
    Outcome,
    OwnError,
    Reason,
    Subject,
    UncacheableError,
    Verdict,
    carry,
)

_TEXTS = "texts"  # the intermediate code of every stage, as one file is fetched sooner than five


class KernelJob(Job[Any]):
    numerous = True
    revision = 3  # earlier keys lacked some changes to Triton, and the source that ran
    runtime = RUNTIME
    write_down = carry

    def __init__(self, call: Callable[[], Any], given: dict[str, Any]) -> None:
        """`given` holds the arguments of `triton.compile`, by name."""
        self._call, self._given, self._source = call, given, given["src"]
        if not isinstance(self._source, ASTSource):
            raise UncacheableError("it is compiled from a file of intermediate code", Cause.RUNTIME)
        self.subject = Subject(self._source.name, "triton")

    def key(self) -> Key:
        source, given = self._source, self._given
        self._target = given.get("target") or driver.active.get_current_target()
        asked = dict(given.get("options") or {}, **source.parse_options())
        self._options = make_backend(self._target).parse_options(asked)
        source.hash()  # which notes the globals that each launch checks, and may refuse one
        self._key = key.of_a_kernel(source, self._target, self._options, given.get("_env_vars"))
        return self._key

    def build(self, draft: Draft) -> Any:
        active = key.active_target()
        kernel = draft.value = self._compile()
        files = {name: Path(path).read_bytes() for name, path in kernel.metadata_group.items()}
        if key.active_target() not in (active, self._target):
            raise UncacheableError(
                "its compile asked for the card, which is not its target", Cause.HARDWARE
            )
        texts = {}
        for name, data in files.items():
            if name.endswith(".json"):  # it has the libraries' paths
                (draft.folder / name).write_text(
                    json.dumps(json.loads(data) | {"extern_libs": None})
                )
            elif name.endswith(".cubin"):
                (draft.folder / name).write_bytes(data)
            else:
                texts[name] = data.decode()
        (draft.folder / _TEXTS).write_bytes(zlib.compress(json.dumps(texts).encode()))
        draft.details["hash"] = kernel.hash
        return kernel

    def load(self, entry: Entry) -> Any:
        began = time.perf_counter()
        group = {name: entry.file(name) for name in entry.manifest.files if name != _TEXTS}
        kernel = CompiledKernel(self._source, group, entry.manifest.details["hash"])
        texts = json.loads(zlib.decompress(Path(entry.file(_TEXTS)).read_bytes()))
        kernel.asm.update({name.rpartition(".")[2]: text for name, text in texts.items()})
        libraries = list(map(list, self._options.extern_libs))
        kernel.metadata = kernel.metadata._replace(extern_libs=libraries)
        listener, hooks = knobs.compilation.listener, knobs.runtime.kernel_load_start_hook
        is_profiled = getattr(hooks, "calls", hooks)
        if listener or is_profiled or is_inductors(self._source.fn):
            files = {name: Path(path).read_bytes() for name, path in group.items()}
            self._place(kernel, {name: text.encode() for name, text in texts.items()} | files)
        if listener:
            times = knobs.CompileTimes(int((time.perf_counter() - began) * 1e6), [], 0)
            told = {"metadata": kernel.metadata._asdict(), "metadata_group": kernel.metadata_group}
            listener(src=self._source, **told, times=times, cache_hit=True)
        return kernel

    def verify(self, entry: Entry) -> Verdict:
        [name] = (name for name in entry.manifest.files if name.endswith(".cubin"))
        same = self._compile().kernel == Path(entry.file(name)).read_bytes()
        return Verdict(same, "Triton now compiles it to other code")

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        return key.explained(old.key, new.components)

    def summed_up(self, own: Outcome[Any], inner: Sequence[Outcome[Any]]) -> Outcome[Any] | None:
        """Inductor's kernels are part of a graph's start, also in its worker processes."""
        return None if is_inductors(self._source.fn) else own

    def _compile(self) -> Any:
        before, building.thread.key = building.thread.key, self._key
        try:
            return self._call()
        except Exception as error:
            raise OwnError(error) from None
        finally:
            building.thread.key = before

    def _place(self, kernel: Any, files: dict[str, bytes]) -> None:
        """Inductor and profilers read it from Triton's folder, where our key gives its name."""
        manager = cache.get_cache_manager(kernel.hash)
        kernel.metadata_group = {name: manager.put(data, name) for name, data in files.items()}
        [told] = (name for name in files if name.endswith(".json"))
        manager.put_group(told, kernel.metadata_group)
