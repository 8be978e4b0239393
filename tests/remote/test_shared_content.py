"""Weights that entries have in common travel once."""

import os
import tarfile

import pytest

import graphkey
from graphkey._remote.objects import Objects
from tests.support.models import assert_runs_as_plain, disk_bytes, disk_room, layers

MATRIX = 256 * 256 * 4


@pytest.fixture
def moved(monkeypatch, sent_from_here):
    """The bytes of blobs that have been uploaded and downloaded."""
    counts, call = {"upload": 0, "download": 0}, Objects._call

    def counting(self, operation, *arguments):
        result = call(self, operation, *arguments)
        if operation in counts:
            counts[operation] += sum(os.path.getsize(item[1]) for item in arguments[0])
        return result

    monkeypatch.setattr(Objects, "_call", counting)
    return counts


@pytest.mark.parametrize("links", [True, False])
def test_a_fine_tune_sends_and_fetches_only_what_changed(
    links, remote, machine, compiled, moved, monkeypatch
):
    if not links:
        monkeypatch.setattr(os, "link", lambda *_: open(os.devnull + "/none"))  # noqa: SIM115
    reader, tuned = machine(), layers(changed=[3])
    compiled(machine(), layers())
    assert compiled(reader, layers()).tier == "remote"
    moved.update(upload=0, download=0)
    compiled(machine(), tuned)
    fetched = compiled(reader, tuned)
    assert fetched.tier == "remote"
    assert_runs_as_plain(fetched.load(), tuned)
    assert [MATRIX <= count < 1.05 * MATRIX for count in moved.values()] == [True, True]
    assert (disk_bytes(reader.directory) < 10 * MATRIX) == links


def test_a_damaged_blob_is_refused_under_a_good_signature_and_mended_for_all_its_entries(
    folder, machine, compiled, keys, warnings_logged
):
    writer, reader = keys()
    compiled(machine(**writer), layers())
    shared = max(folder.glob("blobs/*"), key=lambda path: path.stat().st_size)
    compiled(machine(**writer), layers(), shapes={"v0": [1, 256]})
    shared.write_bytes(bytes(MATRIX))
    assert compiled(machine(**reader), layers()).outcome == "miss"
    assert "does not match its digest" in warnings_logged()[0]
    assert compiled(machine(**writer), layers()).outcome == "miss"
    assert compiled(machine(**reader), layers(), shapes={"v0": [1, 256]}).tier == "remote"


def test_a_bundle_holds_each_weight_once(cache, machine, tmp_path):
    for batch in range(1, 6):
        cache.compile(layers(), shapes={"v0": [batch, 256]})
    cache.export_bundle(path := tmp_path / "five.tar")
    assert path.stat().st_size < 1.1 * 8 * MATRIX
    device = machine(trust_unsigned=True, max_size=9 * MATRIX)
    assert len(device.import_bundle(path)) == 5
    [entries] = device.directory.glob("*/entries")
    assert device.stats().size == pytest.approx(disk_room(entries), rel=0.02)
    assert device.stats().size < 1.1 * 8 * MATRIX
    result = device.compile(layers(), shapes={"v0": [3, 256]})
    assert result.outcome == "hit"
    assert_runs_as_plain(result.load(), layers(), batch=3)


def test_a_bundle_that_lacks_a_shared_file_adds_nothing(cache, machine, tmp_path):
    for changed in ([], [0]):
        cache.compile(layers(changed=changed))
    cache.export_bundle(tmp_path / "whole.tar")
    with (
        tarfile.open(tmp_path / "whole.tar") as whole,
        tarfile.open(tmp_path / "cut.tar", "w") as cut,
    ):
        for member in whole:
            if not member.name.endswith("weights-5.bin"):
                cut.addfile(member, whole.extractfile(member))
    with pytest.raises(graphkey.GraphkeyError, match="cut short"):
        (device := machine(trust_unsigned=True)).import_bundle(tmp_path / "cut.tar")
    assert device.entries() == []
