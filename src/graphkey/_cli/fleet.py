"""`warm` and `keygen`."""

from collections import Counter
from pathlib import Path

import click

from graphkey._base.units import format_seconds, format_shape
from graphkey._cli.flags import model_path
from graphkey._cli.output import json_flag, say, say_json, say_table, working


@click.command()
@click.argument("listing", metavar="LIST", type=model_path)
@click.option("--scheduler", metavar="ADDRESS", help="Compile on this Dask cluster.")
@click.option("--check", is_flag=True, help="Only report what would miss.")
@click.option("-j", "--jobs", type=click.IntRange(1), help="Local processes at once.")
@json_flag
def warm(listing: str, scheduler: str | None, check: bool, jobs: int | None, as_json: bool) -> int:
    """Compile all that a warm-up list names. Exits 1 if any failed, or with --check would miss."""
    from graphkey._warm.warm import warm as warm_all

    with working("Warming") as update:
        rows = warm_all(
            listing,
            scheduler=scheduler,
            check=check,
            jobs=jobs,
            progress=lambda done, total: update(f"Warming: {done} of {total} done"),
        )
    counts = Counter(row.status for row in rows)
    if as_json:
        say_json({"results": rows})
    else:
        lines = [
            (
                row.name,
                " ".join(f"{name}={format_shape(shape)}" for name, shape in row.shapes.items())
                or "-",
                f"{row.backend} on {row.hardware}" if row.hardware else row.backend,
                row.status,
                format_seconds(row.seconds),
                row.detail,
            )
            for row in rows
        ]
        say_table([("MODEL", "SHAPES", "BACKEND", "STATUS", "TIME", "DETAIL"), *lines])
        say(", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    return 1 if counts["failed"] or counts["missing"] else 0


@click.command()
@click.option(
    "-o", "--output", default="graphkey.key", show_default=True, type=model_path,
    help="The private key's file. The public key goes beside it, as .pub.",
)  # fmt: skip
@json_flag
def keygen(output: str, as_json: bool) -> None:
    """Make an Ed25519 pair for signing shared entries."""
    from graphkey._remote.signatures import generate_keys

    public_path, public = generate_keys(Path(output))
    if as_json:
        say_json({"private_file": output, "public_file": public_path, "public_key": public})
        return
    say(f"Writers set GRAPHKEY_SIGNING_KEY={output} and keep that file secret.")
    say(f"Readers set GRAPHKEY_TRUSTED_KEYS={public} (or {public_path}).")
