"""Says in words why a key missed."""

from typing import NamedTuple

from graphkey._keys.key import Key
from graphkey._store.local import Store
from graphkey._store.record import Record


class Reason(NamedTuple):
    kind: str  # what `cache stats` counts it under
    text: str


def why_missing(store: Store, key: Key) -> Reason:
    if gone := store.notes.get("gone", key):
        return Reason(gone, gone)
    candidates = [record for record in store.related(key.source) if record.key != key.components]
    if not candidates:
        return Reason("new", "no entry for this model or its architecture")
    # `min` keeps the first of equals, and the newest come first.
    nearest = min(candidates, key=lambda record: _distance(record, key))
    found = _differences(nearest, key)
    return Reason(found[0].kind, "; ".join(reason.text for reason in found))


def _distance(record: Record, key: Key) -> tuple[bool, bool, int, bool]:
    return (
        record.source.get("structure") != key.source.get("structure"),
        record.key.get("backend") != key.components.get("backend"),
        len(_differences(record, key)),
        record.key.get("model") != key.components.get("model"),
    )


def _differences(record: Record, key: Key) -> list[Reason]:
    old, new = record.key, key.components
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    found = []
    if "model" in changed:
        found.append(_model_difference(record.source, key.source))
    if "backend" in changed:
        text = f"backend {old.get('backend')} -> {new.get('backend')}"
        return [*found, Reason("backend", text)]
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
    return text[:17] if text.startswith("file ") and len(text) == 69 else text
