"""A regression head's tasks: a score for each word, or for the whole text."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, LOG_ODDS
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Terms
from lightning_amnesic.tasks.classifiers import Classifier, TextClass, WordClass
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import Baseline, by_name


class _Score(Classifier):
    """The target is the unedited model's score. Gold scores are only held."""

    deciding, near = CHANGED, 0.1

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, replace(request, gold=False))
        measure = f"share of scores within {self.near} of the unerased model's"
        self.terms = Terms(aim="for its score", measure=measure, heading="Agreement", unit=self.terms.unit)
        self.prediction = None
        self.measures = by_name(
            ACCURACY.computed(lambda outputs, unedited, targets: self._is_near(outputs, unedited, targets)),
            CHANGED.computed(lambda outputs, unedited, targets: ~self._is_near(outputs, unedited, targets)),
        )

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        config = backbone.config
        return super().suits(backbone, request) and (
            config.num_labels == 1 or getattr(config, "problem_type", None) == "regression"
        )

    def _score(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """[n, scores]"""
        return outputs.logits

    def _is_near(self, outputs: Outputs, unedited: Outputs, targets: Tensor) -> Tensor:
        return ((self._score(outputs, targets) - self._score(unedited, targets)).abs() <= self.near).all(1)

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        return unedited().logits

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return (outputs.logits - targets).square().sum()

    def answers(self, units: Split) -> Answers:
        names = self._classes if len(self._classes) > 1 else [""]
        return Answers(names, LOG_ODDS.computed(lambda outputs, _, targets: self._score(outputs, targets)), scores=True)

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        return Baseline("the model's score", vanilla.log_odds[:, 0])


class TextScore(_Score, TextClass):
    name = "sequence-regression"


class WordScore(_Score, WordClass):
    name = "token-regression"
