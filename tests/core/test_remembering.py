"""A digest of installed files is remembered only while their stamps would show a write."""

import os
from pathlib import Path

import pytest

from graphkey._base import stamps
from graphkey._identity import remembering
from graphkey.plugin.code import of_files, of_steady_files

pytestmark = pytest.mark.posix


class Memory(dict):
    put = dict.__setitem__


class Reader:
    def __init__(self):
        self.read = []

    def __call__(self, path):
        self.read.append(os.path.basename(path))
        return Path(path).read_text()


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    monkeypatch.setattr(remembering, "memories", [Memory()])
    # The tests' folder may be on a tmpfs.
    monkeypatch.setattr(stamps, "shows_every_write", lambda file: True)


@pytest.fixture
def headers(tmp_path, quick_settling):
    paths = [tmp_path / "a.h", tmp_path / "b.h"]
    for path in paths:
        path.write_text(path.stem)
    quick_settling()
    return [str(path) for path in paths]


@pytest.fixture
def image_file(headers, monkeypatch):
    """The second header has the whole second that an image gives its files."""
    real = os.stat

    class InAnImage:
        def __init__(self, status):
            self._status = status
            self.st_ctime_ns = 1_000_000_000

        def __getattr__(self, name):
            return getattr(self._status, name)

    def stat(path, **options):
        status = real(path, **options)
        return InAnImage(status) if path == headers[1] else status

    monkeypatch.setattr(os, "stat", stat)


def together(paths, read):
    return of_files("test", paths, lambda: [*map(read, paths)])


def test_unchanged_files_are_read_once(headers):
    read = Reader()
    assert [together(headers, read) for _ in range(2)] == [["a", "b"], ["a", "b"]]
    assert read.read == ["a.h", "b.h"]


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(headers):
    together(headers, Reader())
    of_steady_files("each", headers, Reader())
    before = os.stat(headers[0])
    Path(headers[0]).write_text("z")
    os.utime(headers[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert together(headers, Reader()) == ["z", "b"]
    assert of_steady_files("each", headers, Reader()) == {headers[0]: "z", headers[1]: "b"}


def test_a_file_that_was_just_written_is_not_remembered(tmp_path):
    (path := tmp_path / "new.h").write_text("new")
    read = Reader()
    for _ in range(2):
        together([str(path)], read)
    assert read.read == ["new.h", "new.h"]


def test_a_file_that_changes_while_it_is_read_is_not_remembered(headers):
    of_files("test", headers, lambda: Path(headers[0]).write_text("z"))
    assert remembering.memories == [{}]


def test_nothing_is_remembered_of_a_disk_whose_times_need_not_move(headers, monkeypatch):
    monkeypatch.setattr(stamps, "shows_every_write", lambda file: False)
    together(headers, Reader())
    assert remembering.memories == [{}]


def test_a_result_that_follows_from_a_file_of_an_image_is_not_remembered(headers, image_file):
    read = Reader()
    for _ in range(2):
        together(headers, read)
    assert read.read == ["a.h", "b.h", "a.h", "b.h"]


def test_steady_files_are_remembered_beside_an_images_and_an_absent_one(headers, image_file):
    read = Reader()
    for _ in range(2):
        assert of_steady_files("test", [*headers, "absent.h"], read) == {headers[0]: "a"}
    assert read.read == ["a.h"]


def test_slow_work_is_remembered_by_content_where_stamps_tell_nothing(image_file, headers):
    reader, path = Reader(), headers[1]

    def remembered():
        return remembering.of_content("test", [path, f"{path}.absent"], lambda: reader(path))

    assert remembered() == "b"
    Path(f"{path}.copy").write_text("b")
    os.replace(f"{path}.copy", path)
    assert (remembered(), reader.read) == ("b", ["b.h"])
    Path(path).write_text("c")
    assert remembered() == "c"
