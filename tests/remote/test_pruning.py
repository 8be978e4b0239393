"""Pruning a remote, alone and while others write to it."""

import os
import shutil

import pytest

from graphkey._remote import layout, tier
from graphkey._remote.objects import Objects
from tests.support.models import layers, scaler
from tests.support.processes import ROOT, cli_json

REMOTE_HIT = ("hit", "remote", 2)


@pytest.mark.slow
def test_pruning_goes_through_every_page_and_spares_what_is_not_ours(remote, machine, started):
    objects = Objects(remote, 20)
    foreign = [f"{layout.BLOBS}/mine", f"{layout.MANIFESTS}/README"]
    names = [f"{layout.MANIFESTS}/{number:064x}" for number in range(1100)] + foreign
    objects.write(dict.fromkeys(names, b"x"))
    started(machine(), scaler())
    prune = ["cache", "prune", "--remote", "--max-age"]
    assert cli_json(*prune, "1d")["entries"] == []
    assert len(cli_json(*prune, "0", "--dry-run")["entries"]) == 1101
    assert started(machine(), scaler()) == REMOTE_HIT
    assert len(cli_json(*prune, "0")["entries"]) == 1101
    left = sorted(f"graphkey-v2/{each.name}" for each in objects.listing("graphkey-v2"))
    assert left == foreign


def test_pruning_format_1_removes_old_orphans_but_no_blob_that_a_record_names(folder, machine):
    shutil.copytree(ROOT / "tests/data/format-1/onnxruntime/remote", folder.parent)
    [home] = folder.parent.glob("graphkey-v1/blobs/*")
    named = set(home.iterdir())
    (home / ("0" * 64)).write_bytes(b"of an earlier build")
    for blob in home.iterdir():
        os.utime(blob, (1, 1))
    os.utime(next(folder.parent.glob("graphkey-v1/records/*")))
    machine().prune(max_age="1d", remote=True)
    assert set(home.iterdir()) == named
    assert len(machine().prune(max_age=0, remote=True).entries) == 1
    assert [path for path in folder.parent.rglob("*") if path.is_file()] == []


def aged(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1, 1))


def test_a_blob_stays_while_any_entry_names_it(folder, machine, compiled):
    compiled(machine(), layers())
    aged(folder)
    compiled(machine(), layers(changed=[0]))
    assert 256_000 < machine().prune(max_age="1d", remote=True).freed_bytes < 300_000
    assert compiled(machine(), layers(changed=[0])).tier == "remote"


@pytest.mark.parametrize("step", range(14))
def test_an_upload_at_any_step_of_a_prune_is_whole_or_is_left_for_later(
    step, folder, machine, compiled, monkeypatch, sent_from_here
):
    """It needs the very blobs that the pruner finds unneeded."""
    compiled(machine(), layers())
    aged(folder)
    writer, tuned, call, steps = machine(remote_retry=0), layers(changed=[0]), Objects._call, []

    def interrupted(self, *request):
        steps.append(request[0])
        if len(steps) == step + 1:
            with monkeypatch.context() as patch:
                patch.setattr(Objects, "_call", call)
                patch.setattr(tier, "_WAIT_FOR_PRUNER_SECONDS", 0)
                compiled(writer, tuned)
        return call(self, *request)

    with monkeypatch.context() as patch:
        patch.setattr(Objects, "_call", interrupted)
        machine().prune(max_age="1d", remote=True)
    assert step < len(steps)
    if not list(folder.glob("records/*")):
        assert compiled(writer, tuned).tier == "local"
    assert compiled(machine(), tuned).tier == "remote"


@pytest.mark.parametrize("step", range(1, 9))
def test_a_prune_at_any_step_of_an_upload_takes_nothing_that_it_needs(
    step, folder, machine, compiled, monkeypatch, sent_from_here
):
    compiled(machine(), layers())
    aged(folder)
    call, steps = Objects._call, []

    def interrupted(self, *request):
        steps.append(request[0])
        if len(steps) == step:
            machine().prune(max_age="1d", remote=True)
        return call(self, *request)

    with monkeypatch.context() as patch:
        patch.setattr(Objects, "_call", interrupted)
        compiled(machine(), layers(changed=[0]))
    assert step <= len(steps)
    assert compiled(machine(), layers(changed=[0])).tier == "remote"
