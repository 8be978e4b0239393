import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphkey import GraphkeyError
from graphkey._base.blob import FileBlob, MemoryBlob
from graphkey._base.digest import CHUNK_BYTES, content_digests, streamed_digest

DATA = random.Random(0).randbytes(4 * CHUNK_BYTES)
NEAR_A_BOUNDARY = st.builds(
    lambda chunks, more: max(0, chunks * CHUNK_BYTES + more), st.integers(0, 3), st.integers(-1, 1)
)


@given(st.lists(NEAR_A_BOUNDARY, min_size=1, max_size=5).map(sorted))
def test_a_stream_has_the_digest_of_its_bytes_however_it_is_cut(ends):
    pieces = [DATA[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    assert [streamed_digest(pieces)] == content_digests([MemoryBlob(DATA[: ends[-1]])])


def test_slices_of_several_files_are_each_read_from_their_own(tmp_path):
    contents = DATA[:3000], DATA[3000:6000]
    for name, content in zip("ab", contents, strict=True):
        (tmp_path / name).write_bytes(content)
    files = [FileBlob.at(tmp_path / name) for name in "ab"]
    found = content_digests([file.slice(at, 1000) for at in (2000, 0) for file in files])
    assert found == [
        streamed_digest([each[at : at + 1000]]) for at in (2000, 0) for each in contents
    ]


@pytest.mark.parametrize("size", [10, len(DATA) + 1])
def test_a_file_that_changed_since_it_was_seen_has_no_digest(size, tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    blob = FileBlob.at(tmp_path / "a")
    (tmp_path / "a").write_bytes(bytes(size))
    with pytest.raises(GraphkeyError, match="changed while it was being read"):
        content_digests([blob])
