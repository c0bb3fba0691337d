"""A classifier's tasks: a class for each word, or for the whole text."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from lightning_amnesic.data.no_label import blank, labelled
from lightning_amnesic.data.numbers import without_point
from lightning_amnesic.data.positions import ALL, LABELLED, SCORED
from lightning_amnesic.data.sentence import Labels, Sentence
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.architectures import TEXT_CLASSIFIER, WORD_CLASSIFIER, padding_id
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import WHOLE_TEXT, Shard, Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stored.results import AGREEMENT_TERMS, Competence, Site, Terms
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import AGREEMENT, Answers, Tagging, Task

# Log-odds are kept for every unit, answer and draw.
MOST_ANSWERS = 32
# Gold labels look permuted if renaming the classes gains this share of the accuracy that is missing.
_RENAMING_GAINS = 0.25


class Classifier(Task):
    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.terms = self.terms if request.gold else self.terms.model_copy(update=AGREEMENT_TERMS)

    @property
    def scored_on(self) -> str:
        return "gold labels" if self.request.gold else "agreement"

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            not self.request.foil,
            f"A foil is for language models, and {self.backbone.name} is a classifier. Leave out --data.foil.",
        )

    def targets(self, pieces: Pieces) -> np.ndarray:
        gold = pieces.sentence.targets
        if not self.request.gold or gold is None:
            return np.full(len(pieces), NOT_SCORED if self.request.gold else AGREEMENT)
        return self._gold(gold, pieces)

    @abstractmethod
    def _gold(self, gold: Labels | str, pieces: Pieces) -> np.ndarray: ...

    def _output(self, label: str | None) -> int:
        if label is None:
            return NOT_SCORED
        names: dict[int, str] = self.backbone.config.id2label
        for matches in (lambda name: name == label, lambda name: name.casefold() == label.casefold()):
            for index, name in names.items():
                if matches(name):
                    return index
        if (number := without_point(label)).isdecimal() and int(number) in names:
            return int(number)
        raise AmnesicError(
            f"The gold label {label!r} is none of the model's ({', '.join(names.values())}). "
            "Use those names or their numbers in --data.target, or leave it out to score agreement."
        )

    def resolved(self, targets: Tensor, unerased: Callable[[], Outputs]) -> Tensor:
        return targets if self.request.gold else unerased().predictions

    def answers(self, units: Split) -> Answers | None:
        names = [self.output_name(index) for index in range(self.backbone.config.num_labels)]
        return Answers(names[1:] if len(names) == 2 else names) if len(names) <= MOST_ANSWERS else None

    def log_odds(self, outputs: Outputs) -> Tensor:
        logits, count = outputs.logits, outputs.logits.shape[1]
        if count > MOST_ANSWERS:
            return super().log_odds(outputs)
        own = torch.eye(count, dtype=torch.bool, device=logits.device)
        return (logits - logits[:, None].masked_fill(own, -torch.inf).logsumexp(2))[:, int(count == 2) :]

    def given(self, log_odds: np.ndarray) -> np.ndarray | None:
        if (count := log_odds.shape[1]) < 2:
            return log_odds > 0 if count else None
        return log_odds.argmax(1)[:, None] == np.arange(count)

    def deserved(self, targets: np.ndarray) -> np.ndarray | None:
        count = self.backbone.config.num_labels
        return targets[:, None] == np.arange(int(count == 2), count) if self.request.gold else None

    def competence(self, units: Split, predictions: np.ndarray) -> Competence | None:
        gold = units.tokens.targets
        if not self.request.gold or len(np.unique(gold)) < 2:
            return None
        shares = np.zeros([self.backbone.config.num_labels] * 2)
        np.add.at(shares, (gold, predictions), 1 / len(gold))
        found = Competence(chance=shares.sum(0) @ shares.sum(1))
        theirs, ours = linear_sum_assignment(shares, maximize=True)
        best, accuracy = shares[theirs, ours].sum(), shares.trace()
        # A model that guesses gains from renaming too, but no more than by always giving the commonest label.
        floor = max(accuracy, shares.sum(1).max())
        if best - floor > max(_RENAMING_GAINS * (1 - floor), 2 / len(gold) ** 0.5):
            moved = [(a, b) for a, b in zip(theirs.tolist(), ours.tolist(), strict=True) if a != b and shares[a, b]]
            found.renamed = {self.output_name(a): self.output_name(b) for a, b in moved}
            found.renamed_accuracy = float(best)
        return found

    def output_name(self, index: int) -> str:
        return str(self.backbone.config.id2label[index])

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging:
        tags = {index: self.output_name(index) for index in self.backbone.config.id2label}
        return Tagging(tags, "they are the classifier's own classes")


class WordClass(Classifier):
    name, objective = "token-classification", WORD_CLASSIFIER
    terms = Terms(aim="for its task", measure="task accuracy")

    def targets(self, pieces: Pieces) -> np.ndarray:
        # Token classifiers are trained on a word's first piece only.
        return np.where(pieces.begins_word, super().targets(pieces), NOT_SCORED)

    def _gold(self, gold: Labels | str, pieces: Pieces) -> np.ndarray:
        require(
            not isinstance(gold, str),
            f"{self.backbone.name} labels words, but --data.target has one label for a whole text. "
            "Name a column with a label for each word.",
        )
        return np.array([self._output(label) for label in gold], np.int64)[pieces.words]


class TextClass(Classifier):
    """Inner layers have a vector for each piece, and the head has one for each text."""

    name, objective, long_sentences = "sequence-classification", TEXT_CLASSIFIER, "were cut to it"
    terms = Terms(aim="for its task", measure="task accuracy", unit="texts")

    @property
    def _averages(self) -> bool:
        return getattr(self.backbone.config, "classifier_pooling", None) == "mean"

    @property
    def layers(self) -> range:
        """After the last layer, most classifiers read only a special token."""
        return range(self.backbone.depth + (self.backbone.causal or self._averages))

    def check(self, site: Site) -> None:
        super().check(site)
        name, inner = self.backbone.name, f"Give --model.layer a number from 0 to {self.backbone.depth - 1}"
        require(
            site != "head" or self.request.labels_texts,
            f"At the head, {name} has one vector for a text, but {self.request.property} labels words. {inner}.",
        )
        require(
            self.request.score_at in (LABELLED, ALL),
            f"{name} gives one answer for a whole text. Leave out --data.score_at, or give all.",
        )
        require(
            site != "head" or self.request.edit_at in (LABELLED, ALL, SCORED),
            f"At the head, {name} has one vector for a text, but --data.edit_at names words. {inner}.",
        )
        require(
            site == "head" or site in self.layers,
            f"After layer {site}, {name} reads only its special token, so erasing words there does nothing. "
            f"{inner}, or head.",
        )

    def _gold(self, gold: Labels | str, pieces: Pieces) -> np.ndarray:
        if not isinstance(gold, str):
            raise AmnesicError(
                f"{self.backbone.name} labels whole texts, but --data.target has a label for each word. "
                "Name a column with one label for each text."
            )
        return np.full(len(pieces), self._output(gold))

    def windows(self, pieces: Pieces) -> list[Window]:
        return list(map(self._pooled, super().windows(pieces.cut_to(self.backbone.limit))))

    def _pooled(self, window: Window) -> Window:
        """A causal classifier reads its last token that is not the padding token, which may also end a message."""
        if not self.backbone.causal:
            return replace(window, pooled_at=0)
        return replace(
            window, pooled_at=int(np.flatnonzero(window.ids != padding_id(self.backbone.config)).max(initial=0))
        )

    def _read_out(self, window: Window) -> np.ndarray:
        """The positions [n] that the text's one vector is made of."""
        return (np.arange(len(window.ids)) == window.pooled_at) | self._averages

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        pieces = align(number, sentence).cut_to(self.backbone.limit)
        windows = list(map(self._pooled, self.framed(pieces, self.targets(pieces), self.chosen(pieces))))
        return (
            [replace(each, edit=self._read_out(each)) for each in windows]
            if self.request.edit_at == SCORED
            else windows
        )

    def reaching(self, window: Window, site: Site) -> np.ndarray:
        last = site == self.backbone.depth
        return (self._read_out(window) if last else np.ones_like(window.score)) & window.score.any()

    def at_head(self, split: Split) -> Split:
        """One row for each text that has a token in the split."""
        parts = []
        for part in split.parts:
            texts = self._texts(part.shard)
            rows = np.flatnonzero(np.isin(texts.sentences, part.tokens.sentences))
            parts.append(replace(part, rows=rows, tokens=texts[rows]))
        return replace(split, parts=parts, pooled=True)

    def scored(self, split: Split) -> Split:
        texts = self.at_head(split)
        return texts.where(texts.tokens.score)

    def _texts(self, shard: Shard) -> Tokens:
        first = Tokens.join([_first_labelled(Tokens.of(window)) for window in shard.windows])
        whole, scored = np.full(len(first), WHOLE_TEXT), np.array([window.score.any() for window in shard.windows])
        edited = np.array([window.edit.any() for window in shard.windows])
        labels = first.labels if self.request.labels_texts else np.concatenate(list(map(_edited_label, shard.windows)))
        return replace(first, labels=labels, words=whole, pieces=whole, edit=edited, score=scored)


def _first_labelled(tokens: Tokens) -> Tokens:
    at = int(labelled(tokens.labels).argmax())
    return tokens[at : at + 1]


def _edited_label(window: Window) -> np.ndarray:
    """The one label [1] of a text's edited words. Blank if they have several."""
    found = np.unique(window.labels[window.edit & labelled(window.labels)])
    return found if len(found) == 1 else blank(1, window.labels)
