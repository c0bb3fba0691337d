"""How often a meaningless property is called used: `python -m benchmarks.placebos --root FOLDER`.

The properties are hashes of words, and coin flips for texts or for authors, on UD English EWT. A document stands for
an author. Nothing tells the study which kind it has.
"""

import argparse
import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.known_answers.published import ENTITIES, RELEVANCE, SENTIMENT
from benchmarks.known_answers.record import finding
from lightning_amnesic.data import Corpus, Sentence, Source, load_corpus
from lightning_amnesic.runtime.files import cache_folder, write_atomically
from lightning_amnesic.stored.folder import safe_name
from lightning_amnesic.stored.results import Verdict

SMALL_BERT, BERT = "google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased"
GPT, PYTHIA = "distilbert/distilgpt2", "EleutherAI/pythia-70m"
CLASSES = (2, 12, 3, 40, 2, 5)


class Row(NamedTuple):
    """So many `properties` of one `kind`, for one model and site."""

    model: str
    layer: int | str
    kind: str
    properties: int
    settings: dict[str, Any] | None = None


def _sizes(train: int, evaluation: int, **more: Any) -> dict[str, Any]:
    return {"max_train_tokens": train, "max_eval_tokens": evaluation, **more}


ROWS = [
    Row(SMALL_BERT, "head", "every word", 24),
    Row(SMALL_BERT, 1, "every word", 12, _sizes(12_000, 800)),
    Row(SMALL_BERT, "head", "authors", 6),
    Row(BERT, "head", "every word", 18),
    Row(GPT, "head", "every word", 18, _sizes(12_000, 1000, label_of="predicted")),
    Row(PYTHIA, 3, "every word", 12, _sizes(12_000, 600)),
    Row(SENTIMENT, "head", "texts", 24),
    Row(SENTIMENT, "head", "authors", 24),
    Row(SENTIMENT, 5, "every word", 6, _sizes(12_000, 600)),
    Row(RELEVANCE, 3, "authors", 12, _sizes(12_000, 1500)),
    Row(RELEVANCE, 0, "first noun", 12, _sizes(800, 100, counterfactual="none")),
    Row(RELEVANCE, "head", "first noun", 24, _sizes(100, 300, edit_at="all")),
    Row(ENTITIES, "head", "every word", 18, _sizes(8000, 2000)),
]


@cache
def _treebank(root: str | None) -> Corpus:
    source = Source("ud-english-ewt", root, property="upos", group="document")
    return load_corpus(source, seed=0, cache_dir=cache_folder(None))


def _hash(text: str, salt: int, classes: int) -> str:
    return f"c{int(hashlib.md5(f'{salt} {text.casefold()}'.encode()).hexdigest(), 16) % classes}"


def _labelled(sentences: Sequence[Sentence], kind: str, salt: int, classes: int) -> list[Sentence]:
    def relabelled(sentence: Sentence) -> Sentence:
        words, tags = sentence.words, list(sentence.word_labels())
        labels: Any = [_hash(word, salt, classes) for word in words]
        if kind == "first noun":
            labels = [x if i == [*tags, "NOUN"].index("NOUN") else None for i, x in enumerate(labels)]
        elif kind != "every word":
            labels = _hash(str(sentence.group) if kind == "authors" else " ".join(words), salt, 2)
        others = {"author": sentence.group} if kind == "authors" else {}
        return replace(sentence, labels=labels, group=None, others=others)

    return list(map(relabelled, sentences))


def verdict(row: Row, seed: int, classes: int, root: str | None) -> Verdict:
    """The sample has one seed throughout, so that a row's properties share their vectors."""
    corpus, settings = _treebank(root), dict(row.settings or {})
    parts: list[Any] = [corpus.train, corpus.dev]
    if row.model in (SENTIMENT, RELEVANCE) and row.kind != "every word":  # few of a document's texts, and short ones
        parts = [[x for x in part[::step] if 4 <= len(x.words) <= 20] for part, step in zip(parts, (5, 2), strict=True)]
    if row.kind == "first noun":
        classes, parts = 2 + seed % 2, [[x for x in part if "NOUN" in x.word_labels()] for part in parts]
    train, dev = (_labelled(part, row.kind, seed, classes) for part in parts)
    if row.kind == "first noun" and "counterfactual" not in settings:
        nouns = Counter(
            word.lower() for x in train for word, label in zip(x.words, x.word_labels(), strict=True) if label
        )
        listed = [word for word, _ in nouns.most_common(60) if word.isalpha()]
        settings["substitute"] = {f"c{i}": [x for x in listed if _hash(x, seed, 2) == f"c{i}"] for i in range(2)}
        train, dev = ([replace(x, labels=None) for x in part] for part in (train, dev))
    # With nothing held, a text's label would be inconclusive whatever its effect.
    settings |= {"hold": [], "layer": row.layer, "seed": seed, "audit": False, "data.seed": 0}
    return finding(row.model, train, dev, **settings).verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="A local copy of UD English EWT.")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--share", type=float, default=1.0, help="Of each row's properties.")
    parser.add_argument("--out", type=Path, default=Path("runs/placebos"), help="Finished properties are skipped.")
    arguments, total = parser.parse_args(), Counter[str]()
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    print("| Model | Site | Labels for | Properties | Used | No evidence of use | Inconclusive |\n" + "|---" * 7 + "|")

    def show(*names: object, counts: Counter[str]) -> None:
        cells = [*names, counts.total(), counts["used"], counts["no evidence of use"], counts["inconclusive"]]
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    for number, row in enumerate(ROWS):
        counts, first = Counter[str](), arguments.first_seed + 100 * number
        for seed, classes in enumerate(islice(cycle(CLASSES), max(1, round(row.properties * arguments.share))), first):
            if not (path := arguments.out / f"{seed}-{safe_name(row.model.rpartition('/')[2])}.json").exists():
                write_atomically(path, verdict(row, seed, classes, arguments.root).model_dump_json())
            counts[Verdict.model_validate_json(path.read_bytes()).outcome] += 1
        show(row.model.rpartition("/")[2], row.layer, row.kind, counts=counts)
        total += counts
    show("All", "", "", counts=total)


if __name__ == "__main__":
    main()
