"""A language model's choice among answers that follow a prompt, scored as lm-evaluation-harness scores them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.record import shown
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, LOG_ODDS, MARGIN, NORMALISED_ACCURACY
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Competence, Terms
from lightning_amnesic.tasks.choice import Choice, log_probabilities
from lightning_amnesic.tasks.language import MaskedWord, NextToken
from lightning_amnesic.tasks.prompts import one_row_each
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import PREDICTION, Baseline, by_name


class Options(Choice):
    """A row's targets are a piece of each of k answers, the right one first, and then each one's length in characters.

    An item with fewer answers repeats its last. The margin is over the likeliest wrong one, which is known only once an
    item's rows are added up.
    """

    name, scored_on = "options", "answers"
    terms = Terms(aim="to choose the right answer", measure="choice accuracy", unit="items")
    long_sentences = "lost their beginning"

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.alternatives = count = request.options
        self.prediction = PREDICTION.computed(self._scores, lambda scores, _: _chosen(scores), count)
        self.measures |= by_name(
            ACCURACY.computed(self._scores, lambda scores, _: _margins(scores) > 0, count),
            NORMALISED_ACCURACY.computed(self._per_character, lambda scores, _: _margins(scores) > 0, count),
            CHANGED.computed(self._scores, lambda scores, unedited: _chosen(scores) != _chosen(unedited), count),
            MARGIN.computed(self._scores, lambda scores, _: _margins(scores), count),
        )

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return request.options > 0 and super().suits(backbone, request)

    def _scores(self, outputs: Outputs, _unedited: Outputs, targets: Tensor) -> Tensor:
        return log_probabilities(outputs, targets[:, : self.alternatives])

    def _per_character(self, outputs: Outputs, unedited: Outputs, targets: Tensor) -> Tensor:
        return torch.div(self._scores(outputs, unedited, targets), targets[:, self.alternatives :])

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        if not sentence.answers:
            return []
        prompt, answers = align(number, sentence), self._padded(sentence)
        ids, room = self._ids(sentence, answers), self.backbone.limit - prompt.frame.size
        causes = [self._unscorable(ids[0], wrong, has_context=True) for wrong in ids[1:]]
        causes += ["an answer is longer than the model's limit"] * (max(map(len, ids)) >= room)
        if cause := next(filter(None, causes), None):
            align.left_out.append((sentence.place, cause))
            return []
        by_answer = [self._followed_by(prompt, own, len(own)) for own in ids]
        lengths = [len(answer.strip()) for answer in answers]
        return [
            replace(each, targets=np.hstack([each.targets, np.tile(lengths, (len(each.ids), 1))]))
            for each in self._joined(by_answer)
        ]

    def _ids(self, sentence: Sentence, answers: Sequence[str]) -> list[np.ndarray]:
        return self.splitter.continuations(sentence, answers)

    def _padded(self, sentence: Sentence) -> list[str]:
        return [*sentence.answers, *[sentence.answers[-1]] * (self.alternatives - len(sentence.answers))]

    def units(self, scored: Split) -> Split:
        return one_row_each(scored, 0)

    def _names(self, units: Split) -> np.ndarray:
        """Each item's answers [units, k]."""
        return np.array(
            [list(map(str.strip, self._padded(units.sentences[i]))) for i in units.tokens.sentences], object
        )

    def answers(self, units: Split) -> Answers:
        """Where all items have the same options, those are classes: a pull toward one counts, whichever is right."""
        names = self._names(units)
        classes, order = np.sort(names[0]), np.argsort(names, 1)
        if not (
            (np.sort(names, 1) == classes).all()
            and len(set(classes)) == len(classes)
            and labelled(units.tokens.labels).all()
        ):
            margin = LOG_ODDS.computed(self._scores, lambda scores, _: _margins(scores)[..., None], self.alternatives)
            return Answers(["the right answer over the likeliest wrong one"], margin, by_label=False)

        def against_the_rest(scores: np.ndarray, _unedited: np.ndarray) -> np.ndarray:
            by_class = np.take_along_axis(scores, order[None], 2)
            rest = [logsumexp(np.delete(by_class, i, 2), 2) for i in range(len(classes))]
            return (by_class - np.stack(rest, 2))[..., : len(classes) if classes[2:].size else 1]

        shown_as = [shown(each) for each in classes]
        log_odds = LOG_ODDS.computed(self._scores, against_the_rest, self.alternatives)
        return Answers(shown_as if shown_as[2:] else [" over ".join(shown_as)], log_odds)

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        chance = np.mean([1 / len(units.sentences[number].answers) for number in units.tokens.sentences])
        return Baseline("the right answer", self._names(units)[:, 0], competence=Competence(chance=float(chance)))

    def name_of(self, answer: int, sentence: Sentence | None = None) -> str:
        assert sentence is not None, "each item has its own answers"
        return self._padded(sentence)[answer].strip()

    def tagging(self, train: Tokens, labels: Sequence[str]) -> None:
        """Wrong answers come in no order."""


def _margins(scores: np.ndarray) -> np.ndarray:
    return scores[..., 0] - scores[..., 1:].max(-1)


def _chosen(scores: np.ndarray) -> np.ndarray:
    return np.where(_margins(scores) > 0, 0, 1 + scores[..., 1:].argmax(-1))


class MaskedOptions(Options, MaskedWord):
    """By each answer's pseudo-log-likelihood."""


class CausalOptions(Options, NextToken):
    """By each answer's log-likelihood."""
