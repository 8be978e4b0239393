"""Printing. Names come from models, so all text is escaped on its way to a terminal."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from graphkey._base.errors import printable

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def say(line: str = "", *, err: bool = False) -> None:
    try:
        click.echo(printable(line), err=err)
    except OSError:
        if not err:
            raise
        # The terminal has been closed. What is left unwritten must not change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, default=_plain))


def public_fields(value: Any) -> dict[str, Any]:
    names = getattr(value, "__slots__", None) or vars(value)
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else public_fields(value)


def say_table(rows: Sequence[Sequence[object]]) -> None:
    """Plain aligned columns that are never wrapped or cut, so that pipes can read them."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)
    click.echo("".join(lines), nl=False)


@contextlib.contextmanager
def working(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner, on a terminal only. Gives a function that changes its message."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(message))) as status:
        yield lambda message: status.update(Text(printable(message)))


@contextlib.contextmanager
def progress_bar(message: str) -> Iterator[Callable[[int, int], None]]:
    """On a terminal only. Gives a function that takes how many are done, and of how many."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(message, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
