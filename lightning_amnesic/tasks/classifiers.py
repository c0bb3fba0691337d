"""A classifier's tasks: a class for each word, or for the whole text."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.numbers import without_point
from lightning_amnesic.data.positions import ALL, LABELLED, SCORED
from lightning_amnesic.data.sentence import Labels, Sentence
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.architectures import TEXT_CLASSIFIER, WORD_CLASSIFIER, padding_id
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.sites import ENCODER, Site
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import KL, LOG_ODDS
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import AGREEMENT_TERMS, Competence, Terms
from lightning_amnesic.tasks.positions import only_label, scored_pieces, windows_scoring
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.stacks import read_twice
from lightning_amnesic.tasks.task import AGREEMENT, Baseline, Tagging, Task

# Log-odds are kept for every unit, answer and draw.
MOST_ANSWERS = 32
# Gold answers look permuted if renaming the classes gains this share of the accuracy that is missing.
_RENAMING_GAINS = 0.25


class Classifier(Task):
    deciding = KL  # erasing a shortcut helps some answers and harms others

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.scored_on = "gold labels" if request.gold else "agreement"
        self.terms = self.terms if request.gold else self.terms.model_copy(update=AGREEMENT_TERMS)
        self._classes = [str(backbone.config.id2label[index]) for index in range(backbone.config.num_labels)]

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            not self.request.foil,
            f"A foil is for language models, and {self.backbone.name} is a classifier. Leave out --data.foil and "
            "--data.answer.",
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
            f"The gold answer {label!r} is none of the model's ({', '.join(names.values())}). "
            "Give each gold answer one of those classes or null in --data.target_map, as in "
            f'"{{{label}: {self._classes[0]}}}", or leave out --data.target to score agreement.'
        )

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        return targets if self.request.gold else unedited().predictions

    def answers(self, units: Split) -> Answers | None:
        if (count := len(self._classes)) > MOST_ANSWERS:
            return None
        first = int(count == 2)  # of two classes, one's log-odds only mirror the other's

        def log_odds(outputs: Outputs, *_: object) -> Tensor:
            itself = torch.eye(count, dtype=torch.bool, device=outputs.logits.device)
            return (outputs.logits - outputs.logits[:, None].masked_fill(itself, -torch.inf).logsumexp(2))[:, first:]

        def predicted(log_odds: np.ndarray) -> np.ndarray:
            return log_odds > 0 if first else log_odds.argmax(1)[:, None] == np.arange(count)

        gold = units.tokens.targets[:, None] == np.arange(first, count) if self.request.gold else None
        return Answers(self._classes[first:], LOG_ODDS.computed(log_odds), predicted=predicted, gold=gold)

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        baseline, gold = super().baseline(units, vanilla), units.tokens.targets
        if not self.request.gold or len(np.unique(gold)) < 2:
            return baseline
        return baseline._replace(competence=self._competence(gold, np.asarray(vanilla.predictions)))

    def _competence(self, gold: np.ndarray, predictions: np.ndarray) -> Competence:
        shares = np.zeros([len(self._classes)] * 2)
        np.add.at(shares, (gold, predictions), 1 / len(gold))
        competence = Competence(chance=shares.sum(0) @ shares.sum(1))
        rows, columns = linear_sum_assignment(shares, maximize=True)
        best, accuracy = shares[rows, columns].sum(), shares.trace()
        # A model that guesses gains from renaming too, but no more than by always giving the commonest label.
        floor = max(accuracy, shares.sum(1).max())
        if best - floor > max(_RENAMING_GAINS * (1 - floor), 2 / len(gold) ** 0.5):
            moved = [(a, b) for a, b in zip(rows.tolist(), columns.tolist(), strict=True) if a != b and shares[a, b]]
            competence.renamed = {self._classes[a]: self._classes[b] for a, b in moved}
            competence.renamed_accuracy = float(best)
        return competence

    def name_of(self, answer: int, sentence: Sentence | None = None) -> str:
        return self._classes[answer]

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging | None:
        return Tagging(dict(enumerate(self._classes)), "they are the classifier's own classes")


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
    """Inner layers have a vector for each piece, and the output head has one for each text."""

    name, objective, long_sentences = "sequence-classification", TEXT_CLASSIFIER, "were cut to it"
    reads_padding = False
    """Whether a causal model's answer comes from the last token even if that is also the padding token."""
    terms = Terms(aim="for its task", measure="task accuracy", unit="texts")

    def __init__(self, backbone: Backbone, request: Request) -> None:
        # An encoder-decoder needs its two stacks' inputs to be equally long.
        super().__init__(backbone, replace(request, keeps_length=True) if request.stack else request)
        self._averages, self._padding = backbone.source.averages, padding_id(backbone.config)
        if not (backbone.causal or self._averages):  # after the last layer, it reads only a special token
            self.sites = self.sites[:-1]

    def check(self, site: Site) -> None:
        super().check(site)
        name, inner = self.backbone.name, f"Give --model.layer one from {self.sites[0]} to {self.sites[-1]}"
        require(
            not site.is_head or self.request.labels_texts or self.request.paired,
            f"At the output head, {name} has one vector for a text, but {self.request.property} labels words. {inner}.",
        )
        require(
            self.request.score_at in (LABELLED, ALL),
            f"{name} gives one answer for a whole text. Leave out --data.score_at, or give all.",
        )
        require(
            not site.is_head or self.request.edit_at in (LABELLED, ALL, SCORED),
            f"At the output head, {name} has one vector for a text, but --data.edit_at names words. {inner}.",
        )
        require(
            not site.is_residual or site in self.sites,
            f"After {site.in_words}, {name} reads only its special token, so erasing words there does nothing. "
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

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        pieces, request = align(number, sentence).cut_to(self.backbone.limit), self.request
        windows = windows_scoring(self.backbone, request, pieces, self.targets(pieces), scored_pieces(request, pieces))
        return [self._pooled(window, edits_output=request.edit_at == SCORED) for window in windows]

    def _pooled(self, window: Window, edits_output: bool = False) -> Window:
        window = read_twice(window, self.request.stack) if self.request.stack else window
        # A causal classifier reads its last token that is not the padding token, which may also end a message.
        last = int(np.flatnonzero((window.ids != self._padding) | self.reads_padding).max(initial=0))
        window = replace(window, pooled_at=last if self.backbone.causal else 0, averaged=self._averages)
        if edits_output:
            window = replace(window, edit=window.pooled_from & (self.request.stack != ENCODER))
        if self.request.labels_texts:
            labels = window.labels[window.read]
            return replace(window, text_label=labels[labelled(labels).argmax(0, keepdims=True)])
        return replace(window, text_label=only_label(window.labels[window.edit]))
