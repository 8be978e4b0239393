"""`hash`, `compile`, `explain` and `backends`."""

import os
from typing import Any

import click

from graphkey._api import Cache
from graphkey._base.errors import GraphkeyError, UsageError
from graphkey._base.units import format_seconds
from graphkey._cli.flags import model_path, request_flags
from graphkey._cli.inputs import for_each, models_in
from graphkey._cli.last_run import explain_last_run
from graphkey._cli.output import json_flag, public_fields, say, say_json, say_table, working
from graphkey._models.backends.registry import BACKENDS, find_backend
from graphkey._models.caching.fingerprint import fingerprint
from graphkey._models.identity.fingerprint import LEVELS

_models = click.argument("models", nargs=-1, required=True, type=model_path)
_WHAT_MODELS_ARE = "Each of MODELS is a file, a folder of models, or hf://OWNER/REPO[/FILE]."


@click.command("hash", epilog=_WHAT_MODELS_ARE)
@_models
@json_flag
def hash_(models: tuple[str, ...], as_json: bool) -> int:
    """Print each model's three digests.

    Each covers more than the one before. None depends on file names, on the names inside the graph,
    or on the order of its nodes.

    \b
    structure    the architecture: equal for a model and its fine-tune
    computation  the architecture and the weights: equal models give equal outputs
    model        also input and output names and all else that a runtime can see;
                 the cache goes by this one
    """

    def one(file: str) -> int:
        with working(f"Hashing {file}"):
            found = fingerprint(file)
        digests = {level: getattr(found, level) for level in LEVELS}
        if as_json:
            say_json({"file": file, **digests})
        else:
            say(file)
            for level, digest in digests.items():
                say(f"  {level:<12} {digest}")
        return 0

    return for_each(models_in(models), one)


@click.command("compile", epilog=_WHAT_MODELS_ARE)
@_models
@request_flags
@click.option(
    "-o", "--output", metavar="DIR", type=model_path, help="Also write the artifact here."
)
@click.option(
    "--verify", is_flag=True, help="Compare a hit with a fresh compile. Exits 1 if it differs."
)
@json_flag
def compile_(
    models: tuple[str, ...], output: str | None, verify: bool, as_json: bool, **request: Any
) -> int:
    """Compile models into the cache, unless they are there already."""
    files = models_in(models, find_backend(request["backend"]).formats)
    if output and len(files) > 1:
        raise UsageError(f"-o takes one model, and there are {len(files)}.")

    def one(file: str) -> int:
        with working(f"Compiling {file}"):
            result = Cache(verify=verify or None).compile(file, **request)
            if output:
                result.save(output)
        named = _named(file, models)
        if as_json:
            say_json({**named, "path": result.path, **public_fields(result)})
        else:
            line = f"{result.outcome} in {format_seconds(result.seconds)}: {result.reason}"
            say(": ".join([*named.values(), line]))
            if result.path:
                say(f"  key       {result.key}")
                say(f"  artifact  {output or result.path}")
        return 1 if result.verified is False else 0

    return for_each(files, one)


@click.command(epilog=_WHAT_MODELS_ARE)
@click.argument("models", nargs=-1, type=model_path)
@click.option("--program", metavar="NAME", help="Explain this program's last run.")
@request_flags
@json_flag
def explain(models: tuple[str, ...], program: str | None, as_json: bool, **request: Any) -> int:
    """Say whether a model's compile would hit and, if not, why.

    With no model, or with a script, say why the last run of a program did not hit.
    """
    if program is not None and models:
        raise UsageError("name either models or a --program.")
    if len(models) == 1 and models[0].endswith(".py"):
        return explain_last_run(os.path.basename(models[0]), as_json=as_json)
    if not models:
        return explain_last_run(program, as_json=as_json)

    def one(file: str) -> int:
        with working(f"Reading {file}"):
            outcome, reason, key = Cache().explain(file, **request)
        named, components = _named(file, models), key.components if key else None
        if as_json:
            say_json(
                {
                    **named,
                    "outcome": outcome,
                    "reason": reason,
                    "key": key,
                    "components": components,
                }
            )
        else:
            say(": ".join([*named.values(), outcome, reason]))
        return 0

    return for_each(models_in(models, find_backend(request["backend"]).formats), one)


def _named(file: str, given: tuple[str, ...]) -> dict[str, str]:
    """An answer names its file unless that is all that was asked about."""
    return {} if given == (file,) else {"file": file}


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
