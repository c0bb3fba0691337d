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
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.windows import NOT_SCORED
from lightning_amnesic.stored.results import Competence, Site
from lightning_amnesic.tasks.classifiers import MOST_ANSWERS, Classifier, TextClass, WordClass
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import Answers, Tagging

# A set of classes travels as the bits of one integer, which must survive a float64.
_MOST_NAMED = 52


class _MultiLabel(Classifier):
    """Each output is a sigmoid of its own. A prediction is right if its whole set of classes is."""

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.count: int = backbone.config.num_labels
        self.lists_predictions = self.count <= _MOST_NAMED
        if request.gold:
            self.terms = self.terms.model_copy(update={"measure": "exact-match accuracy"})

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        kind = getattr(backbone.config, "problem_type", None)
        return super().suits(backbone, request) and kind == "multi_label_classification"

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            self.lists_predictions or not self.request.gold,
            f"{self.backbone.name} has {self.count} classes, and gold sets can have at most {_MOST_NAMED}. "
            "Leave out --data.target to score agreement.",
        )

    def _output(self, label: str | None) -> int:
        if label is None:
            return NOT_SCORED
        items = items_of(label)
        if len(items) == self.count and set(items) <= {"0", "1"}:
            return sum(int(item) << i for i, item in enumerate(items))
        require(
            len(set(items)) == len(items),
            f"The gold label {label!r} repeats a class. Name each once, or give a 0 or a 1 for each of {self.count}.",
        )
        return sum({1 << index for index in map(super()._output, items)})

    def resolved(self, targets: Tensor, unerased: Callable[[], Outputs]) -> Tensor:
        if not self.request.gold:
            return unerased().logits > 0
        return (targets[:, None] >> torch.arange(self.count, device=targets.device) & 1).bool()

    def predictions(self, outputs: Outputs) -> Tensor:
        chosen = (outputs.logits > 0)[:, : self.count * self.lists_predictions].long()
        return (chosen << torch.arange(chosen.shape[1], device=chosen.device)).sum(1)

    def accuracy(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return ((outputs.logits > 0) == targets).all(1).float()

    def measure(self, outputs: Outputs, unerased: Outputs, targets: Tensor) -> dict[str, Tensor]:
        before = unerased.logits.sigmoid()
        return {
            "accuracy": self.accuracy(outputs, targets),
            "kl": _cross_entropy(outputs, before) - _cross_entropy(unerased, before),
            "log_likelihood": -_cross_entropy(outputs, targets),
        }

    def changed(self, outputs: Outputs, unerased: Outputs) -> Tensor:
        return 1 - self.accuracy(outputs, unerased.logits > 0)

    def answers(self, units: Split) -> Answers | None:
        return Answers(list(map(self.output_name, range(self.count)))) if self.count <= MOST_ANSWERS else None

    def log_odds(self, outputs: Outputs) -> Tensor:
        return outputs.logits[:, : self.count * (self.count <= MOST_ANSWERS)]

    def given(self, log_odds: np.ndarray) -> np.ndarray | None:
        return log_odds > 0 if log_odds.shape[1] else None

    def deserved(self, targets: np.ndarray) -> np.ndarray | None:
        return (targets[:, None] >> np.arange(self.count) & 1).astype(bool) if self.request.gold else None

    def competence(self, units: Split, predictions: np.ndarray) -> Competence | None:
        gold, own = Counter(units.tokens.targets.tolist()), Counter(predictions.tolist())
        if not self.request.gold or len(gold) < 2:
            return None
        return Competence(chance=sum(count * own[each] for each, count in gold.items()) / len(predictions) ** 2)

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return _cross_entropy(outputs, targets).sum()

    def answer(self, sentence: Sentence, index: int) -> str:
        return ", ".join(self.output_name(i) for i in range(self.count) if index >> i & 1) or "(none)"

    def tagging(self, train: Tokens, labels: object) -> Tagging:
        return Tagging({}, "a set of classes has no one tag")


def _cross_entropy(outputs: Outputs, targets: Tensor) -> Tensor:
    """Summed over the classes [n]."""
    return functional.binary_cross_entropy_with_logits(outputs.logits, targets.float(), reduction="none").sum(1)


class TextLabels(_MultiLabel, TextClass):
    name = "sequence-multi-label"


class WordLabels(_MultiLabel, WordClass):
    name = "token-multi-label"
