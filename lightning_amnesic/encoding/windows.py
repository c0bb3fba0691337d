"""Labelled sentences to model inputs: which positions are read, and each one's label and target."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lightning_amnesic.corpora import Sentence
from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.encoding.passes import NO_LABEL, Window
from lightning_amnesic.encoding.pieces import spans
from lightning_amnesic.errors import AmnesicError, require

NOT_SCORED = -1
AGREEMENT = -2
"""A target that stands for whatever the unerased model predicts."""


@dataclass
class Windower:
    """Turns sentences into windows for one model, and counts what it had to work around."""

    backbone: Backbone
    classes: Sequence[str]
    pieces: Literal["all", "first"] = "all"
    label_of: Literal["current", "predicted"] = "current"
    gold: bool = False
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._index: dict[str | None, int] = {name: i for i, name in enumerate(self.classes)}

    def __call__(self, number: int, sentence: Sentence) -> list[Window]:
        splitter, task = self.backbone.splitter, self.backbone.task
        ids, words = splitter(sentence.words)
        first = np.diff(words, prepend=-1) != 0
        labels = np.array([self._index.get(label, NO_LABEL) for label in sentence.word_labels()], np.int64)[words]
        if self.pieces == "first":
            labels[~first] = NO_LABEL
        if self.label_of == "predicted":
            labels = np.append(labels, NO_LABEL)[1:]
        targets = self._targets(sentence, ids, words, first)

        room = self.backbone.limit - len(splitter.prefix) - len(splitter.suffix)
        stretches = spans(len(ids), room, self.backbone.causal)
        self.counts.update(
            pieces=len(ids),
            pieceless=len(sentence.words) - int(first.sum()),
            unknown=int((ids == splitter.tokenizer.unk_token_id).sum()),
            long=int(len(stretches) > 1),
        )
        if stretches and self.backbone.whole_texts:
            stretches = [(0, 0, stretches[0][3], stretches[0][3])]
        # A causal model's last piece predicts nothing in this sentence.
        readable = len(ids) - (task == "causal-lm")
        before, after = len(splitter.prefix), len(splitter.suffix)

        def framed(values: np.ndarray, start: int, end: int) -> np.ndarray:
            out = np.full(before + end - start + after, -1, np.int64)
            out[before : len(out) - after] = values[start:end]
            return out

        return [
            Window(
                sentence=number,
                ids=np.array([*splitter.prefix, *ids[start:end].tolist(), *splitter.suffix], np.int64),
                words=framed(words, start, end),
                labels=framed(labels, start, end),
                targets=framed(targets, start, end),
                read=np.arange(scored_from, min(scored_to, readable)) - start + before,
            )
            for start, scored_from, scored_to, end in stretches
            if scored_from < readable
        ]

    def _targets(self, sentence: Sentence, ids: np.ndarray, words: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The output that is right at each piece."""
        task, gold = self.backbone.task, sentence.targets
        if task == "masked-lm":
            return ids
        if task == "causal-lm":
            return np.append(ids, NOT_SCORED)[1:]
        if not self.gold:
            targets = np.full(len(ids), AGREEMENT)
        elif gold is None or isinstance(gold, str):
            require(
                gold is None or self.backbone.whole_texts,
                f"{self.backbone.name} labels words, but --data.target has one label for a whole text. "
                "Name a column with a label for each word.",
            )
            targets = np.full(len(ids), self._output(gold))
        else:
            require(
                not self.backbone.whole_texts,
                f"{self.backbone.name} labels whole texts, but --data.target has a label for each word. "
                "Name a column with one label for each text.",
            )
            targets = np.array([self._output(label) for label in gold], np.int64)[words]
        # Token classifiers are trained on a word's first piece only.
        return targets if self.backbone.whole_texts else np.where(first, targets, NOT_SCORED)

    def _output(self, label: str | None) -> int:
        if label is None:
            return NOT_SCORED
        names: dict[int, str] = self.backbone.config.id2label
        for matches in (lambda name: name == label, lambda name: name.casefold() == label.casefold()):
            for index, name in names.items():
                if matches(name):
                    return index
        if label.isdecimal() and int(label) in names:
            return int(label)
        raise AmnesicError(
            f"The gold label {label!r} is none of the model's ({', '.join(names.values())}). "
            "Use those names or their numbers in --data.target, or leave it out to score agreement."
        )
