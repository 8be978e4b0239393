"""`graphkey.diff`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from graphkey._base.errors import unknown_name
from graphkey._base.resources import collector_paused
from graphkey._models.formats.reading import identity_of
from graphkey._models.formats.registry import open_source
from graphkey._models.formats.source import ModelLike
from graphkey._models.identity.digests import Identity
from graphkey._models.identity.fingerprint import DIFF_LEVELS, LEVELS, Fingerprint
from graphkey._tools.diff.equivalence import equivalent
from graphkey._tools.diff.findings import Comparison, Finding
from graphkey._tools.diff.matching import Matching
from graphkey._tools.diff.overview import overview
from graphkey._tools.diff.ranking import ranked
from graphkey._tools.diff.wording import summary_lines

if TYPE_CHECKING:
    from graphkey._tools.diff.running import Runs

_VERDICTS = {
    None: "different architectures",
    "structure": "same architecture, other weights",
    "computation": "same computation, but a runtime can tell them apart",
    "model": "the same model",
}
_NEARLY_ALL = 0.99


@dataclass(frozen=True)
class Diff:
    """`same` and `findings` are for the `level` asked. `agreement` is the widest shared digest.

    `equivalent` is True if the two are proved to be one function. `weights_shared` is the part of
    the first model's weight bytes that the second has too, and `weights` says in which ways.
    `form` is set if one looks like the other in fewer bits. `operators` has each one's two counts.
    """

    same: bool
    level: str
    agreement: str | None
    findings: list[Finding]
    equivalent: bool
    weights_shared: float
    weights: dict[str, float]
    form: str | None
    interface: list[str]
    operators: dict[str, tuple[int, int]]
    _names: tuple[str, str] = field(repr=False, compare=False)
    _matchings: list[Matching] = field(repr=False, compare=False)
    _runs: Runs | None = field(repr=False, compare=False)

    @property
    def outputs_agree(self) -> bool | None:
        """This and the next two are None unless the models were run."""
        return self._runs.outputs_agree if self._runs else None

    @property
    def max_difference(self) -> float | None:
        return self._runs.max_difference if self._runs else None

    @property
    def first_difference(self) -> str | None:
        return self._runs.first_difference if self._runs else None

    @property
    def verdict(self) -> str:
        if self.equivalent and self.agreement in (None, "structure"):
            return "the same function, written differently"
        if self.agreement is None and self.form:
            return self.form
        if self.agreement is None and self.weights_shared >= _NEARLY_ALL and self.weights:
            return "the same weights in different graphs"
        return _VERDICTS[self.agreement]

    def html(self) -> str:
        """One self-contained page, with the changed regions drawn as graphs."""
        from graphkey._tools.diff.page import page

        return page(self._names, self.verdict, self._summary(), self.findings, self._matchings)

    def _summary(self) -> list[tuple[str, str]]:
        shown = self.equivalent and self.agreement in (None, "structure")
        form = self.form if self.form != self.verdict else None
        return summary_lines(
            shown,
            self.weights_shared,
            self.weights,
            form,
            self.interface,
            self.operators,
            self._runs,
        )


def agreement(first: Fingerprint, second: Fingerprint) -> str | None:
    shared = [level for level in LEVELS if getattr(first, level) == getattr(second, level)]
    return shared[-1] if shared else None


def diff(
    old: ModelLike,
    new: ModelLike,
    level: str = "computation",
    *,
    run: bool = False,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, str | Iterable[int]] | None = None,
    dims: Mapping[str, int | str] | None = None,
) -> Diff:
    """Compare two models at a level, and find the causes of any difference.

    `run` also compares their outputs: on `inputs`, which are arrays by the first model's names, or
    else on made-up ones of the given `shapes` and `dims`. Each of those three implies `run`.
    """
    if level not in DIFF_LEVELS:
        raise unknown_name("level", level, DIFF_LEVELS)
    sources, run = (open_source(old), open_source(new)), bool(run or inputs or shapes or dims)
    with collector_paused():
        first = identity_of(sources[0])
        second = identity_of(sources[1], leaves=first.leaves)
        shared, proved = agreement(first.fingerprint, second.fingerprint), equivalent(first, second)
        digest = "computation" if level == "equivalence" else level
        same = getattr(first.fingerprint, digest) == getattr(second.fingerprint, digest)
        same = proved if level == "equivalence" else same
        comparison = Comparison(first, second) if not same or (run and not proved) else None
        matchings = comparison.matchings if comparison else []
        causes = _causes(comparison, first, second, digest) if comparison and not same else []
        findings, whole = ranked(causes, matchings), overview(first, second)
    runs = None
    if run:
        from graphkey._tools.diff.running import run_both

        runs = run_both(sources, (first, second), next(iter(matchings), None), inputs, shapes, dims)
    return Diff(
        same, level, shared, findings, proved, whole.shared,
        whole.weights, whole.form, whole.interface, whole.operators,
        (sources[0].name, sources[1].name), matchings, runs,
    )  # fmt: skip


def _causes(comparison: Comparison, first: Identity, second: Identity, level: str) -> list[Finding]:
    counted = LEVELS[: LEVELS.index(level) + 1]
    if findings := [finding for finding in comparison.findings if finding.level in counted]:
        return findings
    old, new = first.model, second.model
    if old.format != new.format:
        cause = f"{old.format} -> {new.format}"
    elif old.verbatim != new.verbatim:
        cause = "fields that graphkey does not interpret, so that every byte counts"
    elif old.opsets != new.opsets:
        cause = f"opset imports {dict(old.opsets)} -> {dict(new.opsets)}"
    elif first.draws:
        cause = "the order of nodes, from which random operators take their seeds"
    else:
        cause = "spelled-out defaults, or the annotation, storage or sharing of a value"
    return [Finding("changed", level, "the file", cause)]
