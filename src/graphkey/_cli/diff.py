"""`graphkey diff`."""

from typing import TYPE_CHECKING, Any

import click

import graphkey
from graphkey._base.errors import UsageError, one_line
from graphkey._base.units import counted
from graphkey._cli.flags import dim_flag, model_path, shape_flag
from graphkey._cli.output import (
    json_flag,
    public_fields,
    say,
    say_json,
    say_table,
    working,
)
from graphkey._cli.tools import write_text
from graphkey._models.identity.fingerprint import DIFF_LEVELS

if TYPE_CHECKING:
    from graphkey._tools.diff.compare import Diff

_MOST_LISTED = 25


@click.command()
@click.argument("old", type=model_path)
@click.argument("new", type=model_path)
@click.option(
    "--level", type=click.Choice(DIFF_LEVELS), default="computation", show_default=True,
    help="What counts as the same.",
)  # fmt: skip
@click.option("--run", is_flag=True, help="Also compare their outputs on made-up inputs.")
@click.option(
    "--inputs", "--input", "given", metavar="FILE.npz|NAME=FILE.npy", multiple=True,
    help="Run them on these arrays, by the first model's input names.",
)  # fmt: skip
@shape_flag
@dim_flag
@click.option("--all", "everything", is_flag=True, help="List every finding.")
@click.option(
    "--html", "page", metavar="[FILE]", is_flag=False, flag_value="-",
    help="Write a page that draws the changes, to FILE or else to stdout.",
)  # fmt: skip
@json_flag
def diff(
    old: str,
    new: str,
    given: tuple[str, ...],
    everything: bool,
    page: str | None,
    as_json: bool,
    **asked: Any,
) -> int:
    """Say whether two models are the same, and what differs. Exits 1 if they are not.

    \b
    structure    the same architecture, with any weights
    equivalence  proved to give the same outputs, though the graphs may differ
    computation  the same graph and weights, under any names and in any order
    model        that, and the same in all else that a runtime can see
    """
    with working("Comparing"):
        found = graphkey.diff(old, new, inputs=_arrays(given) if given else None, **asked)
    if page:
        write_text(found.html(), page)
    if as_json and page != "-":
        ran = ("outputs_agree", "max_difference", "first_difference") if found._runs else ()
        say_json(public_fields(found) | {name: getattr(found, name) for name in ran})
    elif page != "-":
        count = "" if found.same else f": {counted(len(found.findings), 'finding')}"
        say(found.verdict + count)
        if found.agreement != "model" or found._runs:
            say_table([(f"  {name}", text) for name, text in found._summary()])
        if not page:
            _say_findings(found, everything=everything)
    return 0 if found.same and found.outputs_agree is not False else 1


def _say_findings(found: "Diff", *, everything: bool) -> None:
    from graphkey._tools.diff.ranking import folded

    listed, minor = (found.findings, {}) if everything else folded(found.findings)
    shown = listed if everything else listed[:_MOST_LISTED]
    if found.findings:
        say()
    for finding in shown:
        say(f"  {finding.layer}: {finding}" if finding.layer else f"  {finding}")
    if len(shown) < len(listed):
        say(f"  and {len(listed) - len(shown):,} more, which --all lists")
    for line in minor:
        say(f"  {line}")


def _arrays(given: tuple[str, ...]) -> dict[str, Any]:
    import numpy as np

    arrays: dict[str, Any] = {}
    for text in given:
        name, _, path = ("", "", text) if text.endswith(".npz") else text.partition("=")
        try:
            loaded = np.load(path or text, allow_pickle=False)
            if isinstance(loaded, np.ndarray) == bool(name and path):
                arrays |= {name: loaded} if name else dict(loaded)
                continue
        except Exception as error:
            raise UsageError(
                f"{path or text} is no readable NumPy file: {one_line(error)}"
            ) from error
        raise UsageError(f"--inputs takes FILE.npz or NAME=FILE.npy, not {text!r}.")
    return arrays
