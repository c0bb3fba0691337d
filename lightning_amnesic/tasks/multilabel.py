"""A multi-label head's tasks: a yes or a no for each class, for each word or for the whole text."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lightning_amnesic.data.label_sets import items_of
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.windows import NOT_SCORED
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, KL, LOG_LIKELIHOOD, LOG_ODDS
from lightning_amnesic.stored.results import Competence
from lightning_amnesic.tasks.classifiers import MOST_ANSWERS, Classifier, TextClass, WordClass
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import PREDICTION, by_name

# A set of classes travels as the bits of one integer, which must survive a float64.
_MOST_NAMED = 52


class _MultiLabel(Classifier):
    """Each output is a sigmoid of its own. A prediction is right if its whole set of classes is."""

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self._count = len(self._classes)
        self.prediction = PREDICTION.computed(_as_bits) if self._count <= _MOST_NAMED else None
        self.measures = by_name(
            ACCURACY.computed(lambda outputs, _, targets: _predicts(outputs, targets)),
            KL.computed(_divergence),
            LOG_LIKELIHOOD.computed(lambda outputs, _, targets: -_cross_entropy(outputs, targets)),
            CHANGED.computed(lambda outputs, unedited, _: ~_predicts(outputs, unedited.logits > 0)),
        )
        if request.gold:
            self.terms = self.terms.model_copy(update={"measure": "exact-match accuracy"})

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        kind = getattr(backbone.config, "problem_type", None)
        return super().suits(backbone, request) and kind == "multi_label_classification"

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            self._count <= _MOST_NAMED or not self.request.gold,
            f"{self.backbone.name} has {self._count} classes, and gold sets can have at most {_MOST_NAMED}. "
            "Leave out --data.target to score agreement.",
        )

    def _output(self, label: str | None) -> int:
        if label is None:
            return NOT_SCORED
        items = items_of(label)
        if len(items) == self._count and set(items) <= {"0", "1"}:
            return sum(int(item) << i for i, item in enumerate(items))
        require(
            len(set(items)) == len(items),
            f"The gold answer {label!r} repeats a class. Name each once, or give a 0 or a 1 for each of {self._count}.",
        )
        return sum({1 << index for index in map(super()._output, items)})

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        if not self.request.gold:
            return unedited().logits > 0
        return (targets[:, None] >> torch.arange(self._count, device=targets.device) & 1).bool()

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return _cross_entropy(outputs, targets).sum()

    def answers(self, units: Split) -> Answers | None:
        if self._count > MOST_ANSWERS:
            return None
        gold = (units.tokens.targets[:, None] >> np.arange(self._count) & 1).astype(bool) if self.request.gold else None
        logits = LOG_ODDS.computed(lambda outputs, *_: outputs.logits)
        return Answers(self._classes, logits, predicted=lambda log_odds: log_odds > 0, gold=gold)

    def _competence(self, gold: np.ndarray, predictions: np.ndarray) -> Competence:
        wanted, predicted = Counter(gold.tolist()), Counter(predictions.tolist())
        return Competence(chance=sum(count * predicted[bits] for bits, count in wanted.items()) / len(gold) ** 2)

    def name_of(self, answer: int, sentence: Sentence | None = None) -> str:
        return ", ".join(name for i, name in enumerate(self._classes) if answer >> i & 1) or "(none)"

    def tagging(self, train: Tokens, labels: object) -> None:
        """A set of classes has no one tag."""


def _as_bits(outputs: Outputs, *_: object) -> Tensor:
    chosen = (outputs.logits > 0).long()
    return (chosen << torch.arange(chosen.shape[1], device=chosen.device)).sum(1)


def _predicts(outputs: Outputs, classes: Tensor) -> Tensor:
    return ((outputs.logits > 0) == classes).all(1)


def _divergence(outputs: Outputs, unedited: Outputs, _targets: Tensor) -> Tensor:
    before = unedited.logits.sigmoid()
    return _cross_entropy(outputs, before) - _cross_entropy(unedited, before)


def _cross_entropy(outputs: Outputs, targets: Tensor) -> Tensor:
    """Summed over the classes [n]."""
    return functional.binary_cross_entropy_with_logits(outputs.logits, targets.float(), reduction="none").sum(1)


class TextLabels(_MultiLabel, TextClass):
    name = "sequence-multi-label"


class WordLabels(_MultiLabel, WordClass):
    name = "token-multi-label"
