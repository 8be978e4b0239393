"""`hash`, `compile`, `explain` and `backends`."""

from typing import Any

import click

from graphkey._api import Cache
from graphkey._backends.registry import BACKENDS, find_backend
from graphkey._base.errors import GraphkeyError, ModelError
from graphkey._base.units import format_seconds
from graphkey._cache.fingerprint import fingerprint
from graphkey._cli.flags import model_path, request_flags
from graphkey._cli.output import json_flag, public_fields, say, say_json, say_table, working
from graphkey._identity.fingerprint import LEVELS


@click.command("hash")
@click.argument("files", nargs=-1, required=True, type=model_path)
@json_flag
def hash_(files: tuple[str, ...], as_json: bool) -> int:
    """Print each model's three digests."""
    status = 0
    for file in files:
        try:
            with working(f"Hashing {file}"):
                found = fingerprint(file)
        except ModelError as error:
            say(f"error: {error}", err=True)
            status = 2
            continue
        digests = {level: getattr(found, level) for level in LEVELS}
        if as_json:
            say_json({"file": file, **digests})
        else:
            say(file)
            for level, digest in digests.items():
                say(f"  {level:<12} {digest}")
    return status


@click.command("compile")
@click.argument("file", type=model_path)
@request_flags
@click.option(
    "-o", "--output", metavar="DIR", type=model_path, help="Also write the artifact here."
)
@click.option(
    "--verify", is_flag=True, help="Compare a hit with a fresh compile. Exits 1 if it differs."
)
@json_flag
def compile_(file: str, output: str | None, verify: bool, as_json: bool, **request: Any) -> int:
    """Compile a model into the cache, unless it is there already."""
    with working(f"Compiling {file}"):
        result = Cache(verify=verify or None).compile(file, **request)
        if output:
            result.save(output)
    if as_json:
        say_json({"path": result.path, **public_fields(result)})
    else:
        say(f"{result.outcome} in {format_seconds(result.seconds)}: {result.reason}")
        if result.path:
            say(f"  key       {result.key}")
            say(f"  artifact  {output or result.path}")
    return 1 if result.verified is False else 0


@click.command()
@click.argument("file", type=model_path)
@request_flags
@json_flag
def explain(file: str, as_json: bool, **request: Any) -> None:
    """Say whether a compile would hit and, if not, why."""
    with working(f"Reading {file}"):
        outcome, reason, key = Cache().explain(file, **request)
    if as_json:
        components = key.components if key else None
        say_json({"outcome": outcome, "reason": reason, "key": key, "components": components})
    else:
        say(f"{outcome}: {reason}")


@click.command()
@json_flag
def backends(as_json: bool) -> None:
    """List the backends, with their versions and targets."""
    listed: list[dict[str, Any]] = []
    for name in BACKENDS.names():
        try:
            backend = find_backend(name)
            target = dict(backend.target(backend.parse_options({})))
            listed.append(
                {"name": name, "version": backend.version(), "target": target, "problem": None}
            )
        except GraphkeyError as error:
            listed.append({"name": name, "version": None, "target": None, "problem": str(error)})
    if as_json:
        say_json({"backends": listed})
        return
    rows = [
        (
            row["name"],
            row["version"] or "-",
            row["problem"] or ", ".join(text for text in row["target"].values() if len(text) < 40),
        )
        for row in listed
    ]
    say_table([("NAME", "VERSION", "TARGET"), *rows])
