"""Says what a start would do, and in words why a key missed."""

import re
from typing import NamedTuple

from graphkey._backends.protocol import Backend
from graphkey._backends.request import Request
from graphkey._base.errors import UncacheableError
from graphkey._base.failures import CacheFailure, Corrupt, StoreUnusable
from graphkey._base.settings import Settings
from graphkey._cache.admission import admit
from graphkey._cache.key import Key, key_for, tuned
from graphkey._cache.lookup import Lookup
from graphkey._cache.outcomes import OutcomeName, Reason, Tier
from graphkey._cache.snapshot import Snapshot
from graphkey._store.entries import Store
from graphkey._store.hints import GONE
from graphkey._store.manifest import DIGEST_PATTERN, Manifest

_HARDWARE = ("target cpu", "target baseline")
_CORRECTED = Reason("revision", "an earlier graphkey could get this kind of entry wrong")


class Forecast(NamedTuple):
    outcome: OutcomeName
    reason: str
    key: Key | None
    tier: Tier | None = None
    label: str = ""  # of a bypass


def foresee(request: Request, backend: Backend, snapshot: Snapshot, settings: Settings) -> Forecast:
    """What `start` would do. Nothing is compiled or counted."""
    key = None
    try:
        request = tuned(request, backend, settings)
        key = key_for(request, backend, snapshot, settings.namespace)
        lookup = Lookup(request, backend, key, store := Store.open(settings), settings)
        if store.find(key):
            return Forecast("hit", "found in the local cache", key, "local")
        check_writable(lookup)
        if lookup.fetcher and lookup.fetcher.has(key):
            return Forecast("hit", "found in the remote cache", key, "remote")
        admit(lookup)
    except Corrupt as damage:
        return Forecast("miss", f"the entry is damaged: {damage}", key)
    except (CacheFailure, UncacheableError) as failure:
        return Forecast("bypass", str(failure), key, label=getattr(failure, "label", ""))
    remarks = [*lookup.warnings, *filter(None, [request.remark])]
    return Forecast("miss", "; ".join([why_missing(lookup).text, *remarks]), key)


def check_writable(lookup: Lookup) -> None:
    """On a read-only cache, what somebody has to mend is the key's difference."""
    directory = lookup.store.directory
    directory.check_access()
    if not directory.writable():
        reason = f"the cache is read-only, and misses: {why_missing(lookup).text}"
        raise StoreUnusable("read-only", reason, warn=True)


def why_missing(lookup: Lookup) -> Reason:
    store, key = lookup.store, lookup.key
    if lookup.damage:
        return Reason(lookup.damage.label, f"the entry was damaged: {lookup.damage}")
    if gone := store.hints.get(GONE, key):
        return Reason(gone, gone)
    candidates = []
    for each in store.related(key.source):
        if each.key != key.components:
            candidates.append((_distance(each, key), each))
            if candidates[-1][0][:3] == (False, False, 1):
                break  # none that follows can be nearer
    if not candidates:
        return Reason("new", "no entry for this model or its architecture")
    # `min` keeps the first of equals, and the newest come first.
    _, nearest = min(candidates, key=lambda candidate: candidate[0])
    found = _differences(nearest, key)
    return Reason(found[0].label, "; ".join(dict.fromkeys(reason.text for reason in found)))


def _distance(manifest: Manifest, key: Key) -> tuple[bool, bool, int, bool]:
    return (
        manifest.source.get("structure") != key.source.get("structure"),
        manifest.key.get("backend") != key.components.get("backend"),
        len(_differences(manifest, key)),
        manifest.key.get("model") != key.components.get("model"),
    )


def _differences(manifest: Manifest, key: Key) -> list[Reason]:
    old, new = manifest.key, key.components
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    found = []
    if "model" in changed:
        found.append(_model_difference(manifest.source, key.source))
    if "backend" in changed:
        text = f"backend {old.get('backend')} -> {new.get('backend')}"
        return [*found, Reason("backend", text)]
    if ("target baseline" in old) != ("target baseline" in new):
        targets = ["portable" if "target baseline" in each else "native" for each in (old, new)]
        found.append(Reason("target", f"target: {targets[0]} -> {targets[1]}"))
        changed = [name for name in changed if not name.startswith(_HARDWARE)]
    for name in changed:
        kind = name.partition(" ")[0]
        unset = "not fixed" if kind == "input" else "unset"
        before, after = old.get(name) or unset, new.get(name) or unset
        if name == "version":
            found.append(Reason("version", f"{new.get('backend')} {before} -> {after}"))
        elif name == "bytes" and "model" not in changed:
            if name in old and name in new:
                found.append(Reason("names", "same model in other bytes, and internal names count"))
            elif len(changed) == 1:
                found.append(Reason("names", "internal names count for only one of the two"))
        elif name == "revision" or (name == "sharing" and name not in old):
            found += [] if "model" in changed else [_CORRECTED]
        elif name == "sharing":
            text = "same model, but it shares other constants, and the compiler can tell"
            found += [] if "model" in changed else [Reason("sharing", text)]
        elif name == "target cpu features":
            lost, gained = set(before.split()), set(after.split())
            steps = [f"-{f}" for f in sorted(lost - gained)] + [
                f"+{f}" for f in sorted(gained - lost)
            ]
            found.append(Reason("target", f"cpu features: {' '.join(steps)}"))
        elif name not in ("model", "bytes"):
            label = name.removeprefix("target ")
            plural = {"input": "shapes", "option": "options"}.get(kind, kind)
            found.append(Reason(plural, f"{label}: {_short(before)} -> {_short(after)}"))
    return found


def _model_difference(old: dict[str, str], new: dict[str, str]) -> Reason:
    if old.get("structure") != new.get("structure"):
        return Reason("architecture", f"another architecture than the last {old.get('name')}")
    if old.get("computation") != new.get("computation"):
        return Reason("weights", "same architecture, other weights")
    return Reason(
        "interface", "same computation, other input or output names, or other annotations"
    )


def _short(text: str) -> str:
    return re.sub(DIGEST_PATTERN, lambda digest: digest[0][:12], text)
