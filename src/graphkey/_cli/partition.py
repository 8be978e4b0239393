"""`graphkey partition`, and the flags that `dot` shares with it."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from graphkey._base.atomic import output_folder
from graphkey._base.errors import UsageError, unknown_name
from graphkey._cli.flags import backend_flag, model_path
from graphkey._cli.output import json_flag, say_json, say_table, working

if TYPE_CHECKING:
    from graphkey._models.pieces.partitions import Supports


def support_flags(command: Any) -> Any:
    only = click.option("--ops", metavar="A,B", help="Only these operators are supported.")
    but = click.option("--exclude-ops", metavar="A,B", help="All but these are supported.")
    return only(but(backend_flag(help="What this backend is offered is supported.")(command)))


def supports_from(
    ops: str | None, exclude_ops: str | None, backend: str | None
) -> "Supports | None":
    if sum(flag is not None for flag in (ops, exclude_ops, backend)) > 1:
        raise UsageError("give only one of --ops, --exclude-ops and --backend.")
    if backend is not None:
        from graphkey._models.backends.registry import find_backend

        found = find_backend(backend)
        return lambda operation: found.supports(operation.domain, operation.op_type)
    if ops is not None:
        return _operator_names(ops)
    if exclude_ops is not None:
        names = _operator_names(exclude_ops)
        return lambda each: names.isdisjoint((each.op_type, f"{each.domain}.{each.op_type}"))
    return None


def _operator_names(text: str) -> set[str]:
    from graphkey._models.onnx.operators import standard_names

    names, known = set(text.replace(",", " ").split()), standard_names()
    by_lower_case = {name.lower(): name for name in known}
    # Any other name may be a custom operator's.
    for name in sorted(names - known):
        if name.lower() in by_lower_case:
            raise unknown_name("operator", name, [by_lower_case[name.lower()]])
    return names


@click.command()
@click.argument("file", type=model_path)
@support_flags
@click.option("-o", "--output", metavar="DIR", type=model_path, help="Write each piece as a model.")
@json_flag
def partition(file: str, output: str | None, as_json: bool, **support: Any) -> None:
    """Split a model into what a compiler supports, and the rest."""
    import graphkey
    from graphkey._base.resources import collector_paused

    supports = supports_from(**support)
    with working(f"Splitting {file}"), collector_paused():
        pieces = graphkey.partition(file, (lambda _: True) if supports is None else supports)
        rows: list[dict[str, Any]] = [
            {
                name: getattr(piece, name)
                for name in ("index", "digest", "supported", "inputs", "outputs", "types")
            }
            | {"nodes": len(piece.nodes), "operators": dict(Counter(piece.nodes).most_common())}
            for piece in pieces
        ]
        if output:
            with output_folder(output) as folder:
                for piece, row in zip(pieces, rows, strict=True):
                    row["file"] = f"{piece.index:0{len(str(len(pieces)))}}-{piece.digest[:12]}.onnx"
                    piece.save(folder / row["file"])
    if as_json:
        say_json({"partitions": rows})
        return
    lines = [
        (
            row["index"],
            row["digest"][:12],
            "yes" if row["supported"] else "no",
            row["nodes"],
            f"{len(row['inputs'])} -> {len(row['outputs'])}",
            " ".join(list(row["operators"])[:6]),
        )
        for row in rows
    ]
    say_table([("INDEX", "DIGEST", "SUPPORTED", "NODES", "BOUNDARY", "OPERATORS"), *lines])
