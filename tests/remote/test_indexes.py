"""The candidates of an indexed job, on one machine and among several."""

import pytest

import graphkey
from graphkey._remote.objects import Objects
from tests.support.indexed import rounded
from tests.support.processes import cli


def test_each_start_gets_the_candidate_whose_conditions_hold():
    assert [rounded(n) for n in (12, 25, 17, 21)] == [
        ("miss", 10),
        ("miss", 20),
        ("hit", 10),
        ("hit", 20),
    ]


def test_a_candidate_that_came_unsigned_is_not_signed_along_with_its_index(folder, keys, tmp_path):
    writer, reader = keys()
    rounded(12, dir=tmp_path / "stranger", remote="")
    bundle, ours = tmp_path / "b.tar", {"GRAPHKEY_DIR": str(tmp_path / "ours")}
    theirs = {"GRAPHKEY_DIR": str(tmp_path / "stranger")}
    assert cli("cache", "export", "-o", bundle, env=theirs).returncode == 0
    assert cli("cache", "import", bundle, env=ours).returncode == 0
    signing = writer | {"dir": tmp_path / "ours", "trust_unsigned": False}
    assert [rounded(n, **signing) for n in (13, 25)] == [("hit", 10), ("miss", 20)]
    [unsigned] = (each.key for each in graphkey.Cache(tmp_path / "stranger").entries() if "conditions" in each.components)  # fmt: skip
    assert not any(unsigned.encode() in path.read_bytes() for path in folder.glob("records/*"))
    careful = reader | {"dir": tmp_path / "new", "trust_unsigned": False}
    assert [rounded(n, **careful) for n in (13, 25)] == [("miss", 10), ("hit", 20)]


@pytest.mark.usefixtures("sent_from_here")
def test_a_writer_who_comes_between_anothers_read_and_write_loses_nothing(
    s3_port, use_remote, tmp_path, monkeypatch
):
    use_remote("s3://models/race", s3_port)
    replace, rivals = Objects.replace, [25]

    def overtaken(objects, contents):
        while rivals and any(b"candidates" in data for data, _ in contents.values()):
            rounded(rivals.pop(), dir=tmp_path / "rival")
        return replace(objects, contents)

    monkeypatch.setattr(Objects, "replace", overtaken)
    rounded(12, dir=tmp_path / "first")
    assert not rivals
    assert [rounded(n, dir=tmp_path / "new") for n in (13, 26)] == [("hit", 10), ("hit", 20)]


def test_the_text_of_an_option_leaves_the_machine_only_as_a_digest(folder, tmp_path):
    secret = "--token=hunter2"
    assert rounded(12, secret) == ("miss", 10)
    assert cli("cache", "export", "-o", tmp_path / "b.tar").returncode == 0
    sent = [tmp_path / "b.tar", *(path for path in folder.rglob("*") if path.is_file())]
    assert (len(sent) > 2, [path for path in sent if b"hunter2" in path.read_bytes()]) == (True, [])
    assert rounded(13, secret, dir=tmp_path / "new") == ("hit", 10)
    assert rounded(13, secret + "3", dir=tmp_path / "new") == ("miss", 10)


@pytest.mark.usefixtures("sent_from_here")
@pytest.mark.slow
def test_a_candidate_that_was_hit_outlasts_any_number_of_other_builds(folder, tmp_path):
    assert rounded(2, dir=tmp_path / "ci") == ("miss", 0)
    assert rounded(3, dir=tmp_path / "server") == ("hit", 0)
    for number in range(10, 700, 10):
        assert rounded(number, dir=tmp_path / "ci") == ("miss", number)
    assert rounded(4, dir=tmp_path / "new") == ("hit", 0)
    assert rounded(695, dir=tmp_path / "server") == ("hit", 690)


def test_so_it_does_on_one_machine_and_a_full_index_still_learns_from_the_remote(folder, tmp_path):
    assert [rounded(n, remote="") for n in (2, 3)] == [("miss", 0), ("hit", 0)]
    for number in range(10, 700, 10):
        rounded(number, remote="")
    assert rounded(1001, dir=tmp_path / "other") == ("miss", 1000)
    assert [rounded(n) for n in (4, 1002)] == [("hit", 0), ("hit", 1000)]
