"""What must hold whatever the format."""

import gzip
import tracemalloc

import pytest

from lightning_amnesic.data import Source, inspect_source
from lightning_amnesic.data.limits import MAX_LINE_CHARACTERS

SAVED_AS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "no-final-line": lambda text: text.rstrip("\n").encode(),
    "blank-lines": lambda text: ("\n\n" + text.replace("\n\n", "\n\n \n\n") + "\n\n").encode(),
    "trailing-spaces": lambda text: text.replace("\n", "  \n").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_the_way_a_file_is_saved_changes_nothing(form, save, tagged, write, pairs):
    assert pairs(write(f"a.{form.extension}", save(form.render(tagged)))) == tagged


def test_gzip_upper_case_and_odd_paths(form, tagged, write, pairs):
    content = gzip.compress(form.render(tagged).encode("utf-16"))
    assert pairs(write(f"mes données [1]/Ça va.{form.extension.upper()}.GZ", content)) == tagged


def test_content_alone_tells_the_format(form, tagged, write, tmp_path):
    summary = inspect_source(Source(train=str(write("a", form.render(tagged))), property="f-pos"), cache_dir=tmp_path)
    assert (summary["format"], summary["sentences"], summary["words"]) == (form.format, 3, 12)


def test_a_folder_reads_as_one_file(form, tagged, write, pairs, notes, tmp_path):
    for name, sentence in zip(("a/part2", "a/part10", "b"), tagged, strict=True):
        write(f"corpus/{name}.{form.extension}", form.render([sentence]))
    write("corpus/README.md", "# About\n")
    write("corpus/.hidden.csv", "x")
    write("corpus/photo.png", b"\x89PNG\0\0")
    assert pairs(tmp_path / "corpus") == tagged
    assert "'photo.png'" in notes(tmp_path / "corpus", dev=None)["files-skipped"].message


@pytest.mark.parametrize(
    "word",
    ["_", "#", "#tag", '"', "NA", "null", "007", "26 000", "a\u2028b", "a\x85b", "\u200b", "\xad", "[MASK]", "text"],
)
def test_odd_words_are_unchanged(form, word, tagged, write, pairs):
    sentences = [[(word, "NN"), *tagged[0]], [*tagged[1], (word, "NN")], [(word, "NN"), *tagged[2]]]
    assert pairs(write(f"a.{form.extension}", form.render(sentences))) == sentences


def test_unlabelled_words_stay_as_context(form, tagged, write, pairs, notes):
    path = write(f"a.{form.extension}", form.render([*tagged, [("Oh", "_"), ("rain", "NN")], [("Hm", "_")]]))
    assert pairs(path) == [*tagged, [("Oh", None), ("rain", "NN")], [("Hm", None)]]
    assert notes(path, dev=write(f"b.{form.extension}", form.render(tagged)))["unlabelled"].count == 2


@pytest.mark.parametrize("mask", [lambda word: "_" * len(word), lambda word: "[WORD]"])
def test_hidden_words(form, mask, tagged, write, pairs, notes, refusal):
    hidden = [[(mask(word), tag) for word, tag in sentence] for sentence in tagged[:2]]
    some = write(f"some.{form.extension}", form.render([*hidden, *tagged]))
    assert pairs(some) == tagged
    assert notes(some, dev=None)["hidden-words"].count == 2
    assert "all words are hidden" in refusal(write(f"all.{form.extension}", form.render(hidden)))


def test_a_line_of_underscores_is_not_a_hidden_document(form, tagged, write, pairs):
    sentences = [tagged[0], [("______", "NFP")], tagged[1]]
    assert pairs(write(f"a.{form.extension}", form.render(sentences))) == sentences


def test_another_encoding_needs_its_flag(form, tagged, write, pairs, refusal):
    text = form.render(tagged)
    path = write(f"a.{form.extension}", text.encode("cp1252"))
    line = text[: text.index("é")].count("\n") + 1
    assert f"{path}, line {line}:" in refusal(path)
    assert "--data.encoding" in refusal(path)
    assert pairs(path, encoding="cp1252") == tagged
    assert "--data.encoding" in refusal(write(f"b.{form.extension}", text.encode("utf-16-le")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b" \n\n", "empty"), (bytes(range(256)), "binary"), (gzip.compress(b"a" * 99)[:-9], "gzip")],
    ids=["empty", "blank", "binary", "cut-gzip"],
)
def test_unreadable_files(form, content, cause, write, refusal):
    path = write(f"a.{form.extension}", content)
    message = refusal(path)
    assert str(path) in message
    assert cause in message.removeprefix(str(path))


def test_one_class_and_a_lacking_property(form, tagged, write, refusal):
    nouns = write(f"a.{form.extension}", form.render([[(word, "NN") for word, _ in s] for s in tagged]))
    assert f"{nouns}: the property 'f-pos' has only one class, 'NN'" in refusal(nouns)
    path = write(f"b.{form.extension}", form.render(tagged))
    assert "Set --data.property to one it has: 'c-pos', 'f-pos'" in refusal(path, "dep")
    assert "Did you mean 'f-pos'?" in refusal(path, "f_pos")


@pytest.fixture(scope="module")
def endless_line():
    return gzip.compress(b"(" * MAX_LINE_CHARACTERS, 1) * 200


def test_an_endless_line_is_refused_in_little_memory(form, endless_line, write, refusal):
    path = write(f"a.{form.extension}.gz", endless_line)
    tracemalloc.start()
    try:
        assert "line 1: longer than the limit" in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 20 * MAX_LINE_CHARACTERS
    finally:
        tracemalloc.stop()


def test_missing_paths_and_bad_folders(forms, tagged, write, refusal, pairs, tmp_path):
    assert "nowhere.conllu: No such file" in refusal(tmp_path / "nowhere.conllu")
    assert "no readable corpus file" in refusal(write("prose/story.txt", "Once upon a time.\nThe end.\n").parent)
    write("mixed/a.conllu", forms["conllu"].render(tagged))
    mixed = write("mixed/a.mrg", forms["trees"].render(tagged[:2])).parent
    assert "mixes formats (conllu, trees)" in refusal(mixed)
    assert pairs(mixed, format="trees") == tagged[:2]


def test_a_link_does_not_read_a_folder_twice(forms, tagged, write, pairs):
    folder = write("corpus/a.conllu", forms["conllu"].render(tagged)).parent
    (folder / "again").symlink_to(folder)
    assert pairs(folder) == tagged


def test_prose_and_workbooks_are_not_guessed_at(write, refusal):
    assert "--data.format" in refusal(write("a.txt", "owls hunt mice\nkettles sing loudly\ncafés open early\n"))
    assert "is no readable workbook" in refusal(write("a.xlsx", b"PK\x03\x04rest"))
