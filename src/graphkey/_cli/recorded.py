"""Makes a warm-up list of what a program's processes wrote down under `run --record`."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import tomli_w

from graphkey._base.atomic import output_file
from graphkey._base.errors import UsageError, printable
from graphkey._base.units import counted
from graphkey._cli.journal import Journal
from graphkey._cli.output import say

_HEADING = "# What a program started, from `graphkey run --record`. `graphkey warm` compiles it."


def check_list_place(target: str) -> None:
    """Before the program runs, which may be for hours."""
    folder = os.path.dirname(os.path.abspath(target))
    if os.path.isdir(target) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise UsageError(f"{target} cannot be written. Name a file in a folder that can.")


def write_list(recorded: Journal, log: Journal, target: str) -> None:
    if not recorded.is_whole:
        raise UsageError(f"{target} was not written, as its temporary folder has been removed.")
    folder, lines = Path(os.path.abspath(target)).parent, recorded.lines()
    found = (_with_its_files(e["table"], recorded.path, target) for e in lines if "table" in e)
    tables = {json.dumps(table, sort_keys=True): table for table in found}
    remarks = [
        *(
            f"left out: {e['model']} ({e['backend']}): {e['left_out']}"
            for e in lines
            if "left_out" in e
        ),
        *(
            f"left out: {e['backend']}: {e['reason']}"
            for e in log.lines()
            if e["outcome"] == "unhooked"
        ),
        *(
            f"set {name} for `warm` as it was for {e['model']}: its value may be secret"
            for e in lines
            for name in e.get("secret", ())
        ),
    ]
    remarks = list(dict.fromkeys(remarks))
    for remark in remarks:
        say(f"graphkey: {remark}", err=True)
    if not (tables or remarks):
        say(f"graphkey: the program started no model, so {target} was not written", err=True)
        return
    parts = ["\n".join([_HEADING, *(f"# {printable(remark)}" for remark in remarks)]) + "\n"]
    parts += [_as_toml(tables[text], folder) for text in sorted(tables)]
    with output_file(target) as file:
        file.write("\n".join(parts).encode())
    say(f"graphkey: wrote {counted(len(tables), 'model')} to {target}", err=True)


def _with_its_files(table: dict[str, Any], recorded: Path, target: str) -> dict[str, Any]:
    """What the program had only in memory moves to a folder beside the list."""
    path, written = Path(table["path"]), Path(f"{recorded}.files")
    if not path.is_relative_to(written):
        return table
    inside, kept = path.relative_to(written), Path(os.path.abspath(target)).with_suffix(".files")
    if (made := written / inside.parts[0]).exists():
        kept.mkdir(exist_ok=True)
        shutil.rmtree(kept / made.name, ignore_errors=True)
        shutil.move(made, kept / made.name)
    return table | {"path": str(kept / inside)}


def _as_toml(table: dict[str, Any], folder: Path) -> str:
    path = Path(table["path"])
    written = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)
    # Under one name, so that its inner tables are named for it.
    kind = "graph" if "compiler" in table else "model"
    text = tomli_w.dumps({kind: table | {"path": f"./{written}" if written[0] == "~" else written}})
    return text.replace(f"[{kind}]", f"[[{kind}]]", 1)
