"""`dedup`, `dot` and `convert`."""

import sys
from typing import Any

import click

import graphkey
from graphkey._base.atomic import output_file
from graphkey._base.errors import UsageError
from graphkey._base.units import format_size
from graphkey._cli.flags import model_path, shape_flag
from graphkey._cli.output import json_flag, say, say_json, working
from graphkey._cli.partition import support_flags, supports_from


def write_text(text: str, output: str | None) -> None:
    if output in (None, "-"):
        sys.stdout.buffer.write(text.encode())
    elif output:
        with output_file(output) as file:
            file.write(text.encode())


@click.command()
@click.argument("file", type=model_path)
@click.option("-o", "--output", type=model_path, help="Where to write. It may be FILE itself.")
@click.option(
    "--passes", "--pass", metavar="A,B", multiple=True,
    help="Among lift, initializers, cse and unused. All by default.",
)  # fmt: skip
@click.option("--merge-signed-zeros", is_flag=True, help="Let -0.0 equal 0.0.")
@click.option("--dry-run", is_flag=True, help="Only report; write nothing.")
@json_flag
def dedup(
    file: str,
    output: str | None,
    passes: tuple[str, ...],
    merge_signed_zeros: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Merge duplicate constants and common subexpressions."""
    if output is None and not dry_run:
        raise UsageError("dedup needs -o OUTPUT, or --dry-run.")
    with working(f"Deduplicating {file}"):
        report = graphkey.dedup(
            file,
            None if dry_run else output,
            passes=",".join(passes) or None,
            merge_signed_zeros=merge_signed_zeros,
        )
    if as_json:
        say_json(report)
        return
    sizes = [format_size(n) for n in (report.bytes_before, report.bytes_after, report.bytes_saved)]
    say(
        f"nodes    {report.nodes_before:,} -> {report.nodes_after:,} ({report.nodes_saved:,} saved)"
    )
    say(f"tensors  {sizes[0]} -> {sizes[1]} ({sizes[2]} saved)")


@click.command()
@click.argument("file", type=model_path)
@click.option("-o", "--output", type=model_path, help="Write to a file, not to stdout.")
@click.option("--names", is_flag=True, help="Add the internal names.")
@support_flags
def dot(file: str, output: str | None, names: bool, **support: Any) -> None:
    """Print a model as canonical Graphviz text. The flags of `partition` colour its pieces."""
    write_text(graphkey.dot(file, names=names, supports=supports_from(**support)), output)


@click.command()
@click.argument("file", type=model_path)
@click.option("-o", "--output", type=model_path, required=True, help="Where to write.")
@click.option(
    "--level", metavar="none|basic|extended|all",
    help="How far to optimize an .ort file. By default basic, or extended if it is quantized.",
)  # fmt: skip
@click.option("--verify", is_flag=True, help="Compare the graphs, and outputs on made-up inputs.")
@shape_flag
@json_flag
def convert(
    file: str, output: str, level: str | None, verify: bool, shapes: dict[str, str], as_json: bool
) -> None:
    """Convert .onnx to .ort, or back."""
    with working(f"Converting {file}"):
        done = graphkey.convert(file, output, level=level, verify=verify, shapes=shapes)
    if as_json:
        say_json({name: value for name, value in vars(done).items() if name != "data"})
        return
    say(f"Wrote {output}, {format_size(done.size)}.")
    if verify:
        graphs = "the same computation" if done.agreement == "computation" else "a rewritten graph"
        outputs = (
            "its outputs are random, so only their presence was checked"
            if done.max_difference is None
            else f"outputs differ by at most {done.max_difference:.3g}"
        )
        say(f"Verified: {graphs} with the same interface; {outputs}.")
