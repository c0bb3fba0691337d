"""A regression head's tasks: a score for each word, or for the whole text."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stored.results import Terms
from lightning_amnesic.tasks.classifiers import TextClass, WordClass
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import Answers, Measure, Task

_NEAR = 0.1


class _Score(Task):
    """The target is the unerased model's score. Gold scores are only held."""

    measures = (Measure("accuracy", 0, 1), Measure("changed", 0, 1))
    lists_predictions = False

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, replace(request, gold=False))
        measure = f"share of scores within {_NEAR} of the unerased model's"
        self.terms = Terms(aim="for its score", measure=measure, heading="Agreement", unit=self.terms.unit)

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        config = backbone.config
        return super().suits(backbone, request) and (
            config.num_labels == 1 or getattr(config, "problem_type", None) == "regression"
        )

    def resolved(self, targets: Tensor, unerased: Callable[[], Outputs]) -> Tensor:
        return unerased().logits

    def predictions(self, outputs: Outputs) -> Tensor:
        """A score has no name, so none is ever listed as changed."""
        return outputs.predictions * 0

    def accuracy(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return ((outputs.logits - targets).abs() <= _NEAR).all(1).float()

    def measure(self, outputs: Outputs, unerased: Outputs, targets: Tensor) -> dict[str, Tensor]:
        return {"accuracy": self.accuracy(outputs, targets)}

    def changed(self, outputs: Outputs, unerased: Outputs) -> Tensor:
        return 1 - self.accuracy(outputs, unerased.logits)

    def answers(self, units: Split) -> Answers:
        count = self.backbone.config.num_labels
        return Answers([self.output_name(index) if count > 1 else "" for index in range(count)], scores=True)

    def log_odds(self, outputs: Outputs) -> Tensor:
        return outputs.logits

    def given(self, log_odds: np.ndarray) -> None:
        """A score is no class."""

    def right_answers(self, units: Split, predictions: np.ndarray) -> tuple[str, np.ndarray]:
        return "the model's score", predictions

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return (outputs.logits - targets).square().sum()


class TextScore(_Score, TextClass):
    name = "sequence-regression"


class WordScore(_Score, WordClass):
    name = "token-regression"
