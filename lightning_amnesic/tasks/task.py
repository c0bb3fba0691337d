"""What every task has. The defaults fit on, edit and score the labelled pieces, with one right output at each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.architectures import MASKED_LM, Objective
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.judges import Judge
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.sites import Site, residual_sites
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces, in_windows
from lightning_amnesic.models.tokenising.chat import check_arguments
from lightning_amnesic.models.tokenising.pieces import Splitter, spacing_for
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, KL, LOG_LIKELIHOOD, Measure
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Competence, Terms
from lightning_amnesic.tasks.positions import fitted_positions, scored_pieces, windows_scoring
from lightning_amnesic.tasks.request import Request

AGREEMENT = -2
"""A target that stands for whatever the unedited model predicts."""
PREDICTION = Measure("prediction")
"""The number of a unit's answer, which `name_of` puts into words. It is kept for each unit, and never averaged."""


class Baseline(NamedTuple):
    """What the unedited model's answers show about whether the question can be answered.

    Attributes:
        target_name: What the task is scored against, in words.
        targets: Its value for each unit.
        constant: The one thing that the model predicts everywhere, if it does.
        copying: Whether it mostly copies the words that it is to predict.
        competence: How it compares with guessing, for a task at which guessing scores well.
    """

    target_name: str
    targets: np.ndarray
    constant: str | None = None
    copying: bool = False
    competence: Competence | None = None


class Tagging(NamedTuple):
    """The tag of each output that has one, and `how` it was chosen."""

    tags: dict[int, str]
    how: str


class Task(ABC):
    """A task turns sentences into model inputs, and the model's outputs into measures.

    Other code never asks which task it has. What it needs to know travels in the windows, measures and answers.

    Attributes:
        name: What results call it.
        objective: The checkpoints that it suits.
        terms: Its words in a report.
        scored_on: What the predictions are compared with, as results say it.
        measures: What is measured under every condition, by name. It must have `accuracy` and `changed`.
        deciding: The measure on which erasure is judged, where there is no shift in log-odds.
        prediction: How a unit's answer is found. None if answers have no names.
        sites: The layers from which an edit can reach the output.
        scoring_mask: The token that hides each scored piece in turn, if any does.
        long_sentences: What became of sentences past the model's limit, for a note.
        reply_tokens: The most in a reply, if it scores the model's own replies. Else 0.
        judge: What scores those, if they are generated under each condition.
    """

    name: ClassVar[str]
    objective: ClassVar[Objective]
    terms: Terms
    scored_on: str
    deciding: ClassVar[Measure] = LOG_LIKELIHOOD
    long_sentences = "were read in overlapping windows"
    reply_tokens = 0
    judge: Judge | None = None

    def __init__(self, backbone: Backbone, request: Request) -> None:
        self.backbone, self.request = backbone, request
        self.sites = residual_sites(backbone.depths[request.stack], request.stack)
        self.scoring_mask = backbone.mask_id if request.masked else None
        self.prediction: Measure | None = PREDICTION.computed(lambda outputs, *_: outputs.predictions)
        self.measures = by_name(
            ACCURACY.computed(lambda outputs, _, targets: outputs.predictions == targets),
            KL.computed(lambda outputs, unedited, _: outputs.divergence_from(unedited)),
            LOG_LIKELIHOOD.computed(
                lambda outputs, _, targets: outputs.log_probabilities.gather(1, targets[:, None])[:, 0]
            ),
            CHANGED.computed(lambda outputs, unedited, _: outputs.predictions != unedited.predictions),
        )

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return backbone.objective == cls.objective

    def check(self, site: Site) -> None:
        """Refuse a request that this model cannot serve at `site`."""
        backbone, request = self.backbone, self.request
        backbone.check(site)
        self._check_references()
        spacing_for(backbone.tokenizer, request.spacing, request.chat_template)
        check_arguments(backbone.tokenizer, request.template_args or {})
        require(
            (self.scoring_mask or 0) < backbone.vocabulary,
            f"The tokenizer's mask token is past the embeddings of {backbone.name}. Give --model.tokenizer its own.",
        )
        require(
            not request.masked or (self.objective == MASKED_LM and backbone.mask_id is not None),
            f"{backbone.name} is a {self.name} model, which does not predict a mask token. Use --data.masked false.",
        )
        cause = (
            "this study scores given words or answers" if self.objective.generates else f"{backbone.name} writes none"
        )
        require(
            self.reply_tokens or not request.wants_replies,
            f"--judge and --max_new_tokens are about a model's replies, and {cause}. Leave them out.",
        )
        require(
            request.label_of == "current" or self.objective.generates,
            f"--data.label_of predicted needs a causal language model, and {backbone.name} is not one. Leave it out.",
        )

    def _check_references(self) -> None:
        require(
            self.request.references != "answer",
            "--data.answer goes with the wrong answers in --data.foil, or with all in --data.options. Give one.",
        )
        require(
            not self.request.references,
            f"--data.query and --data.document are for embedding models, and {self.backbone.name} is none. For a "
            'cross-encoder, give --data.text_column "[query, document]".',
        )

    # From sentences to model inputs

    @cached_property
    def splitter(self) -> Splitter:
        request, begins = self.request, self.objective.generates and not self.request.stack
        return Splitter(self.backbone.tokenizer, begins, request.spacing, request.chat_template, request.template_args)

    @abstractmethod
    def targets(self, pieces: Pieces) -> np.ndarray:
        """The output [n] that is right at each piece, or `NOT_SCORED`."""

    def windows(self, pieces: Pieces) -> list[Window]:
        """The inputs whose vectors are fitted on. Unless the request `scores_apart`, they are scored too."""
        targets = self.targets(pieces)
        return in_windows(self.backbone, pieces, targets, fitted_positions(self.request, pieces, targets))

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        """A sentence's inputs, where the request `scores_apart`."""
        pieces = align(number, sentence)
        chosen = scored_pieces(self.request, pieces)
        return windows_scoring(self.backbone, self.request, pieces, self.targets(pieces), chosen)

    def units(self, scored: Split) -> Split:
        """Of the scored rows, one for each thing that is right or wrong."""
        return scored

    # From outputs to figures

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        """The targets [n] as the measures and the loss take them. `unedited` may cost a pass through the model."""
        return targets

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """What fine-tuning lowers, summed over the positions."""
        return outputs.cross_entropy(targets)

    def answers(self, units: Split) -> Answers | None:
        """For a task with few answers, their log-odds. Among a whole vocabulary, near ties flip under any edit."""
        return None

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        assert vanilla.predictions is not None
        distinct = np.unique(vanilla.predictions)
        # With few answers, their log-odds vary even where the prediction does not.
        constant = self.name_of(int(distinct[0])) if len(distinct) == 1 and self.answers(units) is None else None
        if self.scored_on == "agreement":
            return Baseline("the model's prediction", vanilla.predictions, constant)
        return Baseline("the right answer", units.tokens.targets, constant)

    # For reports

    @abstractmethod
    def name_of(self, answer: int, sentence: Sentence | None = None) -> str:
        """A target or a prediction, in words."""

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging | None:
        """How a confusion table groups predictions, given the training tokens and their labels. None for no table."""
        return None


def by_name(*measures: Measure) -> dict[str, Measure]:
    return {measure.name: measure for measure in measures}
