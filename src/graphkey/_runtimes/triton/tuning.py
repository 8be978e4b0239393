"""One run of `triton.autotune` as a job. Its value is whether stored timings were used."""

import inspect
import json
import math
from collections.abc import Callable
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from graphkey._runtimes.triton import key
from graphkey.plugin import (
    Draft,
    Entry,
    Job,
    Key,
    Manifest,
    OwnError,
    Reason,
    Subject,
    Transient,
    carry,
)

_TIMINGS = "timings.json"


class TuningJob(Job[bool]):
    numerous = reads_first = True
    write_down = carry

    def __init__(self, tuner: Any, tuning_key: Any, configs: Any, tune: Callable[[], None]) -> None:
        self._tuner, self._tuning_key, self._configs, self._tune = tuner, tuning_key, configs, tune
        call = inspect.getclosurevars(tune).nonlocals
        self._arguments, self._named = call["args"], call["kwargs"]
        self._kernel = tuner.fn
        while not isinstance(self._kernel, JITFunction):
            self._kernel = self._kernel.fn
        self.subject = Subject(f"the tuning of {self._kernel.__name__}", "triton")

    def key(self) -> Key:
        given = self._tuner.nargs | self._named
        return key.of_a_tuning(self._tuner, self._kernel, self._tuning_key, self._configs, given)

    def build(self, draft: Draft) -> bool:
        self._run()
        draft.value = False
        timings = [self._tuner.configs_timings[config] for config in self._configs]
        if not any(math.isfinite(_first(each)) for each in timings):
            raise Transient("tuning", "no configuration of it ran")
        (draft.folder / _TIMINGS).write_text(json.dumps(timings, default=float), "ascii")
        return False

    def load(self, entry: Entry) -> bool:
        """Triton itself chooses by the timings, and resets what it would after a real tuning."""
        stored = json.loads(entry.read(_TIMINGS))
        timings = dict(zip(self._configs, stored, strict=True))
        for config in sorted(timings, key=timings.__getitem__):
            if self._fits(config):
                break
            timings[config] = [math.inf] * 3 if isinstance(timings[config], list) else math.inf
        self._tuner._bench = lambda *_, config, **__: timings[config]
        try:
            self._run()
        finally:
            del self._tuner._bench
        return True

    def differences(self, old: Manifest, new: Key) -> list[Reason]:
        return key.explained(old.key, new.components)

    def _fits(self, config: Any) -> bool:
        """An argument outside the tuning's key may make the fastest one too large for the card."""
        try:
            named = self._named | config.all_kwargs()
            if config.pre_hook:  # it may give an argument its type, as a descriptor's block shape
                config.pre_hook(self._tuner.nargs | named)
            if kernel := self._tuner.fn.run(*self._arguments, **named | {"warmup": True}):
                kernel.run  # noqa: B018  # which loads it
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            return False
        except Exception as error:
            raise OwnError(error) from None
        return True

    def _run(self) -> None:
        try:
            self._tune()
        except Exception as error:
            raise OwnError(error) from None


def _first(timing: Any) -> float:
    return float(timing[0] if isinstance(timing, list | tuple) else timing)
