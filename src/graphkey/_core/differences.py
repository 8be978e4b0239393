"""How two keys differ, in words."""

import re
from collections.abc import Mapping

from graphkey._core.outcome import Reason
from graphkey._store.manifest import DIGEST_PATTERN

_HARDWARE = ("target cpu", "target baseline")
OTHER_COMPILER = Reason("toolchain", "it was built with another compiler")
EDITED = Reason("architecture", "the function was traced to other operators than before")
CORRECTED = Reason("revision", "an earlier graphkey could get this kind of entry wrong")


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[Reason]:
    """Between two keys' components. The first word of a component's name is its kind."""
    changed, found = [name for name in {**old, **new} if old.get(name) != new.get(name)], []
    if "backend" in changed:
        return [Reason("backend", f"backend {old.get('backend')} -> {new.get('backend')}")]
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
        elif name == "toolchain":
            found.append(OTHER_COMPILER)
        elif name == "revision":
            found.append(CORRECTED)
        elif name == "target cpu features":
            lost, gained = set(before.split()), set(after.split())
            steps = [f"-{f}" for f in sorted(lost - gained)]
            steps += [f"+{f}" for f in sorted(gained - lost)]
            found.append(Reason("target", f"cpu features: {' '.join(steps)}"))
        else:
            label = name.removeprefix("target ")
            plural = {"input": "shapes", "option": "options"}.get(kind, kind)
            found.append(Reason(plural, f"{label}: {_short(before)} -> {_short(after)}"))
    return found


def _short(text: str) -> str:
    return re.sub(DIGEST_PATTERN, lambda digest: digest[0][:12], text)
