import hashlib
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from lightning_amnesic.data import Source, catalog, download, load_corpus
from lightning_amnesic.data.download import Checksum
from lightning_amnesic.errors import AmnesicError


@pytest.fixture
def server(monkeypatch):
    """A stand-in for GitHub on the loopback address."""
    state = SimpleNamespace(files={}, requests=[], bytes_lost=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            content = state.files.get(self.path)
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"") + state.bytes_lost))
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        http.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Serve a catalog corpus with other content: for each checksum, its files' texts by name."""

    def publish(name, groups):
        entry = catalog.CATALOG[name]
        checksums = {
            key: Checksum(hashlib.sha256("".join(g.values()).encode()).hexdigest()) for key, g in groups.items()
        }
        monkeypatch.setitem(catalog.CATALOG, name, replace(entry, checksums=checksums))
        prefix = f"/{entry.repository.name}/{entry.repository.commit}/"
        server.files |= {prefix + file: text.encode() for group in groups.values() for file, text in group.items()}

    return publish


@pytest.fixture
def ewt(publish, forms, tagged):
    render = forms["conllu"].render
    files = {"train": {"en_ewt-ud-train.conllu": render(tagged)}, "dev": {"en_ewt-ud-dev.conllu": render(tagged[:1])}}
    publish("ud-english-ewt", files)
    return files


@pytest.fixture
def named(tmp_path):
    def named(corpus="ud-english-ewt", property="f-pos", **flags):
        return load_corpus(Source(corpus=corpus, property=property, **flags), seed=0, cache_dir=tmp_path / "cache")

    return named


def test_callers_at_once_download_each_file_once(ewt, server, named):
    with ThreadPoolExecutor(4) as pool:
        corpora = list(pool.map(lambda _: named(), range(4)))
    assert {(corpus.name, len(corpus.train), len(corpus.dev)) for corpus in corpora} == {("ud-english-ewt", 3, 1)}
    assert list(Counter(server.requests).values()) == [1, 1]


def test_a_damaged_copy_in_the_cache_is_replaced(ewt, named, tmp_path):
    whole = named()
    next((tmp_path / "cache" / "corpora").rglob("*train.conllu")).write_text("")
    assert named() == whole


@pytest.mark.parametrize(
    ("content", "bytes_lost", "cause"),
    [(b"other", 0, "wrong checksum"), (None, 0, "404"), (b"cut", 9, "Cannot download")],
)
def test_a_failed_download_keeps_nothing(content, bytes_lost, cause, ewt, server, named, tmp_path):
    server.files, server.bytes_lost = dict.fromkeys(server.files, content), bytes_lost
    with pytest.raises(AmnesicError, match=f"{cause}.*point --data.root at the clone"):
        named()
    assert not list(tmp_path.rglob("*.conllu"))


def test_gum_downloads_the_documents_of_its_splits(publish, server, forms, tagged, named):
    a, b, c = (forms["trees"].render([sentence]) for sentence in tagged)
    listing = "# Splits\n\n## dev\n\n  * c\n\n## test\n\n  * d\n\n## train\n\n  * b\n  * a\n"
    train = {"const/a.ptb": a, "const/b.ptb": b}
    publish("gum", {"splits": {"splits.md": listing}, "train": train, "dev": {"const/c.ptb": c}})
    corpus = named("gum")
    assert [sentence.words[0] for sentence in (*corpus.train, *corpus.dev)] == ["The", "Owls", "A"]
    assert len(server.requests) == 4


def test_a_git_blob_id(write):
    # `echo hello | git hash-object --stdin`
    checksum = Checksum("ce013625030ba8dba906f756967f9e9ca394464a", git_blob=True)
    assert checksum.matches([write("a", "hello\n")])
    assert not checksum.matches([write("b", "hello")])


@pytest.mark.parametrize("folder", ["root", "root/ud-english-ewt", "root/UD_English-EWT"])
def test_a_local_root_needs_no_download(folder, ewt, server, named, write, tmp_path):
    paths = [write(f"{folder}/{name}", text) for group in ewt.values() for name, text in group.items()]
    root = str(tmp_path / "root")
    assert "other-version" not in [note.code for note in named(root=root).notes]
    paths[0].write_bytes(paths[0].read_bytes() + b"\n")
    assert "other-version" in [note.code for note in named(root=root).notes]
    paths[1].unlink()
    with pytest.raises(AmnesicError, match=r"dev\.conllu is missing"):
        named(root=root)
    assert not server.requests


def test_uner_is_fitted_on_test_only_without_train(named, write):
    write("root/en_ewt-ud-dev.iob2", "1\tdev\tO\n2\tAda\tB-PER\n")
    root = str(write("root/en_ewt-ud-test.iob2", "1\ttest\tO\n2\tAda\tB-PER\n").parent)
    without = named("uner-english-ewt", "ner", root=root)
    assert (without.train[0].words[0], without.notes[0].code) == ("test", "fitted-on-test")
    write("root/en_ewt-ud-train.iob2", "1\ttrain\tO\n2\tAda\tB-PER\n")
    whole = named("uner-english-ewt", "ner", root=root)
    assert whole.train[0].words[0] == "train"
    assert "fitted-on-test" not in [note.code for note in whole.notes]


def test_the_sample_is_a_demonstration(tmp_path):
    corpus = load_corpus(Source(), seed=0, cache_dir=tmp_path, others=True)
    assert (corpus.name, corpus.demonstration) == ("sample", True)
    assert {tuple(s.others) for s in (*corpus.train, *corpus.dev)} == {("f-pos", "upos", "dep", "ner")}


def test_any_of_blimps_files_is_fetched_from_the_pinned_commit(server, named):
    pair = '{"sentence_good": "Dogs bark.", "sentence_bad": "Dogs barks."}\n'
    server.files["/alexwarstadt/blimp/3e56b06fcabca9b30822fc66435fca6b1aa40bb1/data/passive_1.jsonl"] = pair.encode()
    flags = {"corpus": "sample-agreement", "property": "number", "foil": "sentence_bad", "edit_at": "all"}
    for _ in range(2):
        (sentence,) = named(dev="blimp/passive_1", **flags).dev
    assert (sentence.words, sentence.foil, len(server.requests)) == (["Dogs", "bark."], ["Dogs", "barks."], 1)
    with pytest.raises(AmnesicError, match=r"Cannot download .*passive_9\.jsonl"):
        named(dev="blimp/passive_9", **flags)
