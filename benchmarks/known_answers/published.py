"""Published classifiers on treebank sentences. One word of each is drawn from two lists, and is the cue."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks.known_answers.record import Case, finding
from benchmarks.known_answers.texts import NAMES
from lightning_amnesic.data import Sentence, Source, load_corpus
from lightning_amnesic.runtime.files import cache_folder

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RELEVANCE = "cross-encoder/ms-marco-MiniLM-L6-v2"
ENTITIES = "dslim/bert-base-NER"
_LISTS = {
    "praise": "good great fine lovely superb splendid wonderful excellent delightful pleasant brilliant charming",
    "blame": "bad awful poor terrible dreadful horrible nasty miserable dull ugly disgusting pathetic",
    "colour": "red blue green yellow orange purple brown pink violet crimson silver turquoise",
    "material": "wooden woolen steel cotton glass paper stone leather silk copper marble bamboo",
    "animal": "dog cat horse cow sheep goat rabbit tiger lion wolf monkey elephant",
    "vehicle": "car bus truck train boat ship plane bicycle taxi van tractor ferry",
    "indoors": "table chair lamp sofa shelf carpet mirror pillow curtain desk drawer stool",
    "outdoors": "fence gate bridge road tunnel wall tower bench fountain roof chimney pavement",
    "early": "Monday Tuesday Wednesday January February March April June morning dawn sunrise breakfast",
    "late": "Thursday Friday Saturday September October November December July evening dusk sunset dinner",
    "near": "near inside outside across throughout beyond within around into toward through along",
    "about": "with by for from about against without beside unlike despite like besides",
}
LISTS = {name: words.split() for name, words in _LISTS.items()} | {x: NAMES[x] for x in ("female", "male")}
_LENGTHS = range(4, 15)
_EVALUATED, _MEASURED = 100, 600


def _tagged(tag: str) -> Callable[[Sentence, int], bool]:
    return lambda sentence, i: sentence.word_labels()[i] == tag


def _before_a_name(sentence: Sentence, i: int) -> bool:
    return list(sentence.word_labels()[i : i + 2]) == ["ADP", "PROPN"]


class Question(NamedTuple):
    """The cue takes a `slot`, and is of one of two `kinds`. A token classifier is scored on the word after it."""

    model: str
    slot: Callable[[Sentence, int], bool]
    kinds: tuple[str, str]
    layer: int
    query: str | None = None


_ANIMAL = "which animal is it"
QUESTIONS = {
    "sentiment: praise": Question(SENTIMENT, _tagged("ADJ"), ("praise", "blame"), 3),
    "sentiment: material": Question(SENTIMENT, _tagged("ADJ"), ("colour", "material"), 3),
    "sentiment: gender": Question(SENTIMENT, _tagged("PROPN"), ("female", "male"), 3),
    "relevance: animal": Question(RELEVANCE, _tagged("NOUN"), ("animal", "vehicle"), 3, _ANIMAL),
    "relevance: furniture": Question(RELEVANCE, _tagged("NOUN"), ("indoors", "outdoors"), 3, "what is in the room"),
    "relevance: gender": Question(RELEVANCE, _tagged("PROPN"), ("female", "male"), 3, "who is the woman"),
    "relevance: time": Question(RELEVANCE, _tagged("PROPN"), ("early", "late"), 3, _ANIMAL),
    "entities: preposition": Question(ENTITIES, _before_a_name, ("near", "about"), 6),
}


class Item(NamedTuple):
    words: list[str]
    at: int
    kind: int

    def with_cue(self, kind: int, lists: Sequence[Sequence[str]], random: np.random.Generator) -> "Item":
        return Item(
            [*self.words[: self.at], str(random.choice(lists[kind])), *self.words[self.at + 1 :]], self.at, kind
        )


class Subject:
    """Measures the truth, in plain transformers. Every cue is one piece, so a patch needs no aligning."""

    def __init__(self, question: Question) -> None:
        self.question, self.tags = question, question.model == ENTITIES
        kind: Any = getattr(transformers, f"AutoModelFor{'Token' if self.tags else 'Sequence'}Classification")
        self.model = kind.from_pretrained(question.model)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(question.model)
        self.lists = [[x for x in LISTS[each] if len(self.tokenizer.tokenize(x)) == 1] for each in question.kinds]

    def _run(self, items: Sequence[Item], cues: torch.Tensor | None = None) -> tuple[np.ndarray, torch.Tensor]:
        """The log-odds or the scores, and the cues' vectors at the question's layer, which `cues` replace."""
        query, base, seen = self.question.query, self.model.base_model, []
        parts = [*([[query.split()] * len(items)] if query else []), [item.words for item in items]]
        inputs = self.tokenizer(*parts, is_split_into_words=True, padding=True, return_tensors="pt")
        rows = range(len(items))
        at, after = (
            [inputs.word_to_tokens(i, items[i].at + step, len(parts) - 1).start for i in rows] for step in (0, 1)
        )

        def patch(_: object, given: tuple[torch.Tensor, ...]) -> None:
            seen.append(given[0][rows, at])
            given[0][rows, at] = seen[0] if cues is None else cues

        block = getattr(base, "encoder", None) or base.transformer
        with torch.no_grad(), block.layer[self.question.layer].register_forward_pre_hook(patch):
            logits = self.model(**inputs).logits.double()
        logits = logits[rows, after] if self.tags else logits
        return (logits if logits.shape[1] == 1 else logits.softmax(1).logit()).numpy(), seen[0]

    def _outputs(self, items: Sequence[Item], random: np.random.Generator) -> np.ndarray:
        """[5, items, answers]: as they are; then with a cue of the same kind and of the other, changed and patched."""
        found = [self._run(items)[0]]
        for other in (0, 1):
            changed, cues = self._run([x.with_cue(x.kind ^ other, self.lists, random) for x in items])
            found += [changed, self._run(items, cues)[0]]
        return np.array(found)

    def truth(self, items: Sequence[Item], random: np.random.Generator) -> list[tuple[str, np.ndarray]]:
        """In the text and as a patch: whether the kind of cue is used, and each answer's shift toward the second kind.

        Any other word flips a few answers, so only the flips beyond those of a word of the same kind count.
        """
        items = sorted(items, key=lambda item: len(item.words))
        before, *after = np.concatenate([self._outputs(items[i : i + 50], random) for i in range(0, len(items), 50)], 1)
        signs, found = np.array([[2 * item.kind - 1] for item in items]), []
        for same, other in (after[::2], after[1::2]):
            shifts = ((before - other) * signs).mean(0)
            if before.shape[1] == 1:  # a score has no flips, and is put on the scale of log-odds that vary by 4
                size = 4 * abs(shifts[0]) / before.std()
                used, still = size >= 0.4, True
            else:
                flips = np.subtract(*((x.argmax(1) != before.argmax(1)).mean() for x in (other, same)))
                size, used, still = abs(shifts).max(), flips >= 0.02, flips < 0.005
            found.append(("used" if used else "unused" if still and size < 0.1 else "between", shifts))
        return found


def _items(subject: Subject, root: str | None, random: np.random.Generator) -> list[Item]:
    corpus = load_corpus(Source("ud-english-ewt", root, property="upos"), seed=0, cache_dir=cache_folder(None))
    listed, items = {word.lower() for each in subject.lists for word in each}, {}
    for sentence in (*corpus.train, *corpus.dev):
        words = list(sentence.words)
        slots = [i for i in range(len(words) - 1) if subject.question.slot(sentence, i)]
        others = (word.lower() for i, word in enumerate(words) if i not in slots[:1])
        plain = all(word.isalnum() or len(word) == 1 for word in words)
        if slots and plain and len(words) in _LENGTHS and listed.isdisjoint(others):
            items[tuple(words)] = Item(words, slots[0], 0).with_cue(int(random.integers(2)), subject.lists, random)
    return [list(items.values())[i] for i in random.permutation(len(items))]


def cases(name: str, seed: int, root: str | None, device: str) -> Iterator[Case]:
    question, random = QUESTIONS[name], np.random.default_rng([seed, list(QUESTIONS).index(name)])
    subject = Subject(question)
    items, query = _items(subject, root, random), (question.query or "").split()
    whole, patched = subject.truth(items[:_MEASURED], random)
    frame = pd.DataFrame({"text": [" ".join(x.words) for x in items], "kind": [question.kinds[x.kind] for x in items]})
    frame["cue"] = [
        [None] * (len(query) + x.at) + [question.kinds[x.kind]] + [None] * len(x.words[x.at + 1 :]) for x in items
    ]
    shared: dict[str, Any] = {"seed": seed}
    if query:
        frame["query"], shared["text_column"] = question.query, ["query", "text"]
    if subject.tags:
        frame["name"], shared["score_at"] = [x.at + 1 for x in items], "name"
    sites = {"head": "head", "own position": 0, "inner layer": question.layer}
    for site, layer in list(sites.items())[subject.tags :]:
        # The cue was drawn at random, so nothing else differs between its kinds.
        labels: dict[str, Any] = {"property": "kind" if site == "head" else "cue", "hold": [], "counterfactual": "none"}
        lists = {"substitute": dict(zip(question.kinds, subject.lists, strict=True))}
        truth, shifts = patched if site == "inner layer" else whole
        classes = [""] if query else list(subject.model.config.id2label.values())
        by_label = {question.kinds[1]: dict(zip(classes, shifts.tolist(), strict=True))}
        for asked, end in ((labels, 1600), (lists, 3 * _EVALUATED)):
            train, dev = frame[_EVALUATED:end], frame[:_EVALUATED]
            found = finding(question.model, train, dev, device, layer=layer, **shared, **asked)
            about: dict[str, Any] = {"family": name, "site": site, "truth": truth, "shifts": by_label}
            yield Case(seed=seed, **about, counterfactuals=asked is lists, found=found)
