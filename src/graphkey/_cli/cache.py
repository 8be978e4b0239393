"""`graphkey cache`: housekeeping."""

import sys

import click

from graphkey._api import Cache
from graphkey._base.errors import UsageError
from graphkey._base.units import counted, format_size
from graphkey._cli.entries import say_entries, say_entry
from graphkey._cli.flags import model_path
from graphkey._cli.output import (
    json_flag,
    public_fields,
    say,
    say_json,
    working,
)
from graphkey._cli.statistics import prometheus_text, say_stats
from graphkey._cli.waiting import wait_for_all
from graphkey._models.caching.selection import select
from graphkey._store.entries import ARTIFACT
from graphkey._store.housekeeping import Removal
from graphkey._store.listing import EntryInfo

_dry_run = click.option("--dry-run", is_flag=True, help="Only report; remove nothing.")
_program = click.option("--program", metavar="NAME", help="Only what this program has used.")


@click.group()
def cache() -> None:
    """List, check and trim the cache."""


@cache.command()
@_program
@json_flag
def ls(program: str | None, as_json: bool) -> None:
    """List the entries, the most recently used first."""
    entries = Cache().entries(program)
    if as_json:
        say_json({"entries": entries})
    elif entries:
        say_entries(entries)
    else:
        say("The cache is empty.")


@cache.command()
@click.argument("target", metavar="KEY")
@json_flag
def show(target: str, as_json: bool) -> None:
    """Show an entry with every part of its key. KEY is its first digits, or a model."""
    with Cache()._store() as store:
        found = select(store, [target])
    for index, entry in enumerate(found):
        path = store.directory.path("entries", entry.key, ARTIFACT)
        if as_json:
            say_json(public_fields(entry) | {"path": path})
            continue
        if index:
            say()
        say_entry(entry, path)


@cache.command()
@click.argument("targets", metavar="[KEY_OR_MODEL]...", nargs=-1)
@click.option("--program", metavar="NAME", help="What this program has used, and no other.")
@_dry_run
@json_flag
def rm(targets: tuple[str, ...], program: str | None, dry_run: bool, as_json: bool) -> int:
    """Remove entries: by a key's first digits, a model's file, or a name that ls shows."""
    if not targets and program is None:
        raise UsageError("name a key, a model or a --program to remove.")
    removal = Cache().remove(*targets, program=program, dry_run=dry_run)
    return _say_removal(removal, dry_run=dry_run, as_json=as_json)


@cache.command()
@click.option("--prometheus", is_flag=True, help="Print Prometheus's text format.")
@_program
@json_flag
def stats(program: str | None, prometheus: bool, as_json: bool) -> None:
    """Show hits, misses by reason and the time saved, in all and for each model."""
    if prometheus and as_json:
        raise UsageError("choose one of --prometheus and --json.")
    found = Cache().stats(program)
    if prometheus:
        sys.stdout.buffer.write(prometheus_text(found).encode())
    elif as_json:
        say_json(found)
    else:
        say_stats(found)


@cache.command()
@click.option("--max-size", metavar="SIZE", help="Keep at most this much, such as 2G.")
@click.option(
    "--max-age", "--older-than", metavar="AGE", help="Remove what is unused this long, such as 30d."
)
@click.option("--remote", is_flag=True, help="Prune the remote, by the age of its uploads.")
@_dry_run
@json_flag
def prune(
    max_size: str | None, max_age: str | None, remote: bool, dry_run: bool, as_json: bool
) -> int:
    """Remove the least recently used entries."""
    with working("Pruning"):
        removal = Cache().prune(max_size, max_age, dry_run=dry_run, remote=remote)
    return _say_removal(removal, dry_run=dry_run, as_json=as_json)


@cache.command()
@_dry_run
@json_flag
def verify(dry_run: bool, as_json: bool) -> int:
    """Check every byte, and remove damaged entries. Exits 1 if there were any."""
    with working("Verifying"):
        entries = Cache().verify(dry_run=dry_run)
    damaged = [entry for entry in entries if entry.problem]
    if as_json:
        say_json({"checked": len(entries), "damaged": damaged})
    else:
        for entry in damaged:
            say(f"{entry.key[:12]} {entry.source}: {entry.problem}")
        say(f"Checked {counted(len(entries), 'entry', 'entries')}: {len(damaged)} damaged.")
    return 1 if damaged else 0


@cache.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@json_flag
def clear(yes: bool, as_json: bool) -> int:
    """Remove everything that graphkey stored."""
    chosen = Cache()
    if not yes:
        say(f"Remove everything that graphkey stored in {chosen.directory}? [y/N]", err=True)
        answer = sys.stdin.readline()
        if not answer:
            raise UsageError("nobody answered, so nothing was removed. Pass --yes.")
        if answer.strip().lower() not in ("y", "yes"):
            say("Nothing was removed.", err=True)
            return 1
    return _say_removal(chosen.clear(), dry_run=False, as_json=as_json)


@cache.command()
@click.argument("models", nargs=-1, type=model_path)
@click.option("-o", "--output", required=True, type=model_path, help="The bundle to write.")
@_program
@json_flag
def export(program: str | None, models: tuple[str, ...], output: str, as_json: bool) -> None:
    """Write the entries of the given models, or all, to one file."""
    with working("Exporting"):
        entries = Cache().export_bundle(output, models or None, program=program)
    _say_moved("Exported", entries, as_json=as_json)


@cache.command("import")
@click.argument("bundle", type=model_path)
@click.option("--program", metavar="NAME", help="Count the entries as this program's.")
@json_flag
def import_(program: str | None, bundle: str, as_json: bool) -> None:
    """Add a bundle's entries, after checking their signatures and every byte."""
    with working("Importing"):
        entries = Cache().import_bundle(bundle, program=program)
    _say_moved("Imported", entries, as_json=as_json)


@cache.command()
@_program
@json_flag
def push(program: str | None, as_json: bool) -> None:
    """Upload the entries that the remote lacks."""
    with working("Uploading"):
        entries = Cache().push(program)
    _say_moved("Uploaded", entries, as_json=as_json)


@cache.command()
@json_flag
def wait(as_json: bool) -> int:
    """Wait for builds and uploads that are going on. Exits 1 if one failed."""
    return wait_for_all(as_json=as_json)


def _say_moved(verb: str, entries: list[EntryInfo], *, as_json: bool) -> None:
    if as_json:
        say_json({"entries": entries})
    else:
        size = format_size(sum(entry.size for entry in entries))
        say(f"{verb} {counted(len(entries), 'entry', 'entries')}, {size}.")


def _say_removal(removal: Removal, *, dry_run: bool, as_json: bool) -> int:
    if as_json:
        say_json(public_fields(removal) | {"dry_run": dry_run})
    else:
        if dry_run and removal.entries:
            say_entries(removal.entries)
        entries = counted(len(removal.entries), "entry", "entries")
        verb = "Would remove" if dry_run else "Removed"
        say(f"{verb} {entries}, {format_size(removal.freed_bytes)}.")
        for entry in removal.stuck:
            say(f"{entry.key[:12]} {entry.source} could not be removed. Check its permissions.")
    return 1 if removal.stuck else 0
