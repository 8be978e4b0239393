"""`graphkey.diff`."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphkey._base.errors import unknown_name
from graphkey._frontends.reading import identity_of
from graphkey._frontends.registry import open_source
from graphkey._frontends.source import ModelLike
from graphkey._graph.model import collector_paused
from graphkey._identity.fingerprint import LEVELS, Fingerprint
from graphkey._tools.diff.findings import Comparison, Finding

_VERDICTS = {
    None: "different architectures",
    "structure": "same architecture, other weights",
    "computation": "same computation, but a runtime can tell them apart",
    "model": "the same model",
}


@dataclass(frozen=True)
class Diff:
    """`same` and `findings` are for the `level` asked. `agreement` is the widest shared digest."""

    same: bool
    level: str
    agreement: str | None
    findings: list[Finding]
    _names: tuple[str, str] = field(repr=False, compare=False)
    _comparison: Comparison | None = field(repr=False, compare=False)

    @property
    def verdict(self) -> str:
        return _VERDICTS[self.agreement]

    def html(self) -> str:
        """One self-contained page, with the changed region drawn as a graph."""
        from graphkey._tools.diff.page import page

        matchings = self._comparison.matchings if self._comparison else []
        return page(self._names, self.verdict, self.findings, matchings)


def agreement(first: Fingerprint, second: Fingerprint) -> str | None:
    shared = [level for level in LEVELS if getattr(first, level) == getattr(second, level)]
    return shared[-1] if shared else None


def diff(old: ModelLike, new: ModelLike, level: str = "computation") -> Diff:
    """Compare two models at one of the three levels, and find the causes of any difference."""
    if level not in LEVELS:
        raise unknown_name("level", level, LEVELS)
    sources = open_source(old), open_source(new)
    names = sources[0].name, sources[1].name
    with collector_paused():
        first = identity_of(sources[0])
        second = identity_of(sources[1], leaves=first.leaves)
        shared = agreement(first.fingerprint, second.fingerprint)
        if getattr(first.fingerprint, level) == getattr(second.fingerprint, level):
            return Diff(True, level, shared, [], names, None)
        comparison = Comparison(first, second)
    counted = LEVELS[: LEVELS.index(level) + 1]
    findings = [finding for finding in comparison.findings if finding.level in counted]
    if not findings:
        models = first.model, second.model
        if models[0].format != models[1].format:
            cause = f"{models[0].format} -> {models[1].format}"
        elif models[0].verbatim != models[1].verbatim:
            cause = "fields that graphkey does not interpret, so that every byte counts"
        elif models[0].opsets != models[1].opsets:
            cause = f"opset imports {dict(models[0].opsets)} -> {dict(models[1].opsets)}"
        elif first.draws:
            cause = "the order of nodes, from which random operators take their seeds"
        else:
            cause = "spelled-out defaults, or the annotation, storage or sharing of a value"
        findings = [Finding("changed", level, "the file", cause)]
    return Diff(False, level, shared, findings, names, comparison)
