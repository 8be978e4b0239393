"""One compile of XLA's as a job. Its value is the loaded executable."""

import inspect
import json
import time
from pathlib import Path
from typing import Any

from jax._src import compiler, config
from jax._src.interpreters import mlir

from graphkey._runtimes.jax import key, modules, saving
from graphkey.plugin import (
    Cause,
    Draft,
    Entry,
    Job,
    Key,
    Manifest,
    OwnError,
    Reason,
    Subject,
    UncacheableError,
    Unsavable,
    Verdict,
    one_line,
    shortage,
    whole_file,
)

_EXECUTABLE = "executable"


class XlaJob(Job[Any]):
    numerous = True
    revision = 2  # an executable of revision 1 may have a broken checksum

    def __init__(self, given: dict[str, Any]) -> None:
        """`given` holds the arguments of JAX's `compile_or_get_cached`, by name."""
        self._given, self._backend = given, given["backend"]
        self._options, self._devices = given["compile_options"], given["executable_devices"]
        self._callbacks = given["host_callbacks"]
        self._summary = modules.summary_of(given["computation"])
        self._name = self._summary.name
        self.subject = Subject(self._name.removeprefix("jit_"), "jax")

    @property
    def _module(self) -> Any:
        try:
            return modules.lowered(self._given["computation"])
        except Exception as error:
            raise OwnError(error) from None

    def key(self) -> Key:
        return key.key_for(self._given, self._summary, self.subject.name)

    def build(self, draft: Draft) -> Any:
        is_deferred = self._module is not self._given["computation"]
        if is_deferred and modules.summary_of(self._module) != self._summary:
            raise UncacheableError("JAX now lowers it otherwise", Cause.STATE)
        began = time.perf_counter()
        draft.value = executable = self._compile()
        draft.plain_seconds = time.perf_counter() - began
        if config.compilation_cache_dir.value:
            self._tell_jaxs_own_cache(executable, draft.plain_seconds)
        try:
            serialized = executable.serialize()
        except Exception as error:
            raise shortage(error) or Unsavable(one_line(error, 200), None) from error
        data, draft.details["blanks"] = saving.without(saving.free_texts(self._options), serialized)
        (draft.folder / _EXECUTABLE).write_bytes(data)
        return executable

    def load(self, entry: Entry) -> Any:
        texts, places = saving.free_texts(self._options), entry.manifest.details["blanks"]
        data = saving.restored(texts, Path(entry.file(_EXECUTABLE)).read_bytes(), places)
        # A callback is called by its position, so the executable takes this process's own.
        callbacks = [self._callbacks] if self._callbacks else []
        loaded = self._backend.deserialize_executable(
            data, self._devices, self._options, *callbacks
        )
        saving.remember(loaded, data)
        return loaded

    def verify(self, entry: Entry) -> Verdict:
        same = key.optimized_text(self._compile()) == key.optimized_text(self.load(entry))
        return Verdict(same, "XLA now optimizes it otherwise")

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        return key.explained(old.key, new.components, self.subject.name)

    def write_down(self, folder: Path, whole: Key) -> dict[str, Any]:
        head = {
            "platform": self._backend.platform,
            "device count": self._backend.device_count(),
            "shape": getattr(key.devices_in(self._given), "shape", None),
            "devices": [device.id for device in self._devices],
            "options": self._options.SerializeAsString().hex(),
        }
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{whole[:16]}.mlirbc"
        with whole_file(path, sync=False) as file:
            file.write(json.dumps(head).encode() + b"\n" + mlir.module_to_bytecode(self._module))
        return {"compiler": "jax", "path": str(path)}

    def _compile(self) -> Any:
        """JAX's own cache is not read, as it believes whatever is in its folder."""
        module = self._module
        try:
            return compiler.backend_compile_and_load(
                self._backend, module, self._devices, self._options, self._callbacks
            )
        except Exception as error:
            raise OwnError(error) from None

    def _tell_jaxs_own_cache(self, executable: Any, seconds: float) -> None:
        """The program has set it up, perhaps for machines that have no graphkey."""
        if own := compiler._get_cache_key(
            self._options, self._backend, self._module, key.devices_in(self._given)
        ):
            known = inspect.signature(compiler._cache_write).parameters
            callbacks = [self._callbacks] if "host_callbacks" in known else []
            compiler._cache_write(own, seconds, self._name, self._backend, executable, *callbacks)
