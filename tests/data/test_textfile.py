"""Encodings, line endings and compression, which every text format gets from `TextFile`."""

import gzip

import pytest

from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError

TEXT = "一 café\nowl\n"
LINES = [(1, "一 café"), (2, "owl")]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_or_else_the_flag_gives_the_encoding(encoding, ending, write):
    text = TEXT.replace("\n", ending)
    marked = write("marked.txt", ("\ufeff" + text).encode(encoding))
    assert list(TextFile(marked).lines()) == list(TextFile(marked, "cp1252").lines()) == LINES
    assert list(TextFile(write("unmarked.txt", text.encode(encoding)), encoding).lines()) == LINES


def test_joined_files_lose_their_byte_order_marks(write):
    path = write("a.txt", b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)))
    assert list(TextFile(path).lines()) == LINES


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [("a.txt", gzip.compress(TEXT.encode()), "end its name in .gz"), ("a.txt.gz", TEXT, "take .gz off its name")],
    ids=["gzipped", "unpacked"],
)
def test_a_name_that_is_wrong_about_compression(name, content, remedy, write):
    with pytest.raises(AmnesicError, match=remedy):
        list(TextFile(write(name, content)).lines())
