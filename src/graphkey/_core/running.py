"""The source that ran during a compile is a condition of its entry, as a header is for C."""

from collections.abc import Callable
from typing import Any, TypeVar

from graphkey._core.job import AnyJob
from graphkey._core.key import RAN, Key
from graphkey._core.outcome import Reason
from graphkey._store.manifest import Manifest

T = TypeVar("T")


class Elsewhere(Exception):
    """A plain job's entry was compiled by other source. That for this source has another key."""

    def __init__(self, key: Key, reason: Reason) -> None:
        self.key, self.reason = key, reason


def watched(job: AnyJob[Any], build: Callable[[], T]) -> tuple[T, dict[str, Any]]:
    """What the build gives, and the details that say what ran."""
    if job.runtime is None:
        return build(), {}
    built = job.runtime.dependencies.watch(build)
    conditions = job.runtime.dependencies.conditions()
    return built, {RAN: conditions} if conditions else {}


def why_not(manifest: Manifest) -> Reason | None:
    if not (then := manifest.details.get(RAN)):
        return None
    from graphkey._identity.dependencies import as_they_are_now, spelled

    changed = [name for name, now in as_they_are_now(then).items() if now != then[name]]
    if not changed:
        return None
    return Reason("source", f"{spelled(changed[0])} ran during its compile, and has changed")


def check(job: AnyJob[Any], key: Key, manifest: Manifest) -> None:
    """Raises Elsewhere."""
    if job.runtime and (reason := why_not(manifest)):
        from graphkey._identity.dependencies import as_they_are_now

        now = Key(as_they_are_now(manifest.details[RAN]) | {"after": key})
        raise Elsewhere(key.extended({RAN: now}), reason)


def inherit(job: AnyJob[Any], manifest: Manifest) -> None:
    if job.runtime:
        job.runtime.dependencies.inherit(manifest.details.get(RAN, {}))
