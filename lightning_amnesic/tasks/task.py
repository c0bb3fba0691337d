"""What every task has. A task overrides what it does differently."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from lightning_amnesic.data.no_label import blank, labelled
from lightning_amnesic.data.positions import ALL, LABELLED, SCORED, words_at
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.architectures import Objective
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces, Positions, in_windows
from lightning_amnesic.models.tokenising.chat import check_arguments
from lightning_amnesic.models.tokenising.pieces import Splitter, spacing_for
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stored.results import Competence, Site, Terms
from lightning_amnesic.tasks.request import Request

AGREEMENT = -2
"""A target that stands for whatever the unerased model predicts."""


class Measure(NamedTuple):
    """A figure that is averaged over scored positions, and its range. A `relative` one is a distance from vanilla.

    One that is not `shown` only serves a derived figure.
    """

    name: str
    low: float = -math.inf
    high: float = math.inf
    relative: bool = False
    shown: bool = True


Derived = Mapping[str, Callable[[Mapping[str, np.ndarray]], np.ndarray]]
"""Further figures, each as a function of the measures' means."""


class Answers(NamedTuple):
    """What each column of `Task.log_odds` speaks of, once it is multiplied by `signs` [units, 1].

    If not `by_label`, a fall means the same whatever a unit's label is. `scores` have no natural scale.
    """

    names: Sequence[str]
    signs: np.ndarray | int = 1
    by_label: bool = True
    scores: bool = False


class Tagging(NamedTuple):
    """The tag of each output that has one, and `how` it was chosen."""

    tags: dict[int, str]
    how: str


class Task(ABC):
    """By default a task fits on, edits and scores the labelled pieces.

    Attributes:
        name: What results call it.
        objective: The checkpoints that it suits.
        terms: Its words in a report.
        measures: The figures that `measure` gives. `changed` is measured for it.
        derived: Figures that are computed from their means.
        by_sentence: Whether a sentence is right or wrong as a whole, by `hits`, and not at each scored position.
        lists_predictions: Whether an output has a name to write in a table.
        continues_prompts: Whether its windows are prompts that the model can go on from.
    """

    name: ClassVar[str]
    objective: ClassVar[Objective]
    terms: Terms
    measures: ClassVar[tuple[Measure, ...]] = (
        Measure("accuracy", 0, 1),
        Measure("kl", 0, relative=True),
        Measure("log_likelihood", high=0),
        Measure("changed", 0, 1),
    )
    derived: ClassVar[Derived] = MappingProxyType({})
    by_sentence: ClassVar[bool] = False
    lists_predictions: bool = True
    continues_prompts: ClassVar[bool] = False
    # What `check` allows, and what a note says of sentences past the model's limit.
    masks: ClassVar[bool] = False
    looks_ahead: ClassVar[bool] = False
    long_sentences: ClassVar[str] = "were read in overlapping windows"

    def __init__(self, backbone: Backbone, request: Request) -> None:
        self.backbone, self.request = backbone, request

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return backbone.objective == cls.objective

    @property
    @abstractmethod
    def scored_on(self) -> str:
        """What the predictions are compared with."""

    @cached_property
    def splitter(self) -> Splitter:
        backbone, request = self.backbone, self.request
        begins = backbone.objective.generates
        return Splitter(backbone.tokenizer, begins, request.spacing, request.chat_template, request.template_args)

    @property
    def layers(self) -> range:
        """The layers at which an edit can reach the output."""
        return range(self.backbone.depth + 1)

    def check(self, site: Site) -> None:
        """Refuse a request that this model cannot serve at `site`."""
        backbone = self.backbone
        backbone.check(site)
        spacing_for(backbone.tokenizer, self.request.spacing, self.request.chat_template)
        check_arguments(backbone.tokenizer, self.request.template_args or {})
        require(
            (self.scoring_mask or 0) < backbone.vocabulary,
            f"The tokenizer's mask token is past the embeddings of {backbone.name}. Give --model.tokenizer its own.",
        )
        require(
            not self.request.masked or (self.masks and backbone.mask_id is not None),
            f"{backbone.name} is a {self.name} model, which does not predict a mask token. Use --data.masked false.",
        )
        require(
            self.request.label_of == "current" or self.looks_ahead,
            f"--data.label_of predicted needs a causal language model, and {backbone.name} is not one. Leave it out.",
        )

    @abstractmethod
    def targets(self, pieces: Pieces) -> np.ndarray:
        """The output [n] that is right at each piece, or `NOT_SCORED`."""

    def positions(self, pieces: Pieces, targets: np.ndarray) -> Positions:
        """The parts that pieces play in the windows that are fitted on."""
        fit, everywhere = labelled(pieces.labels), np.ones(len(pieces), bool)
        edit = everywhere if self.request.edit_at == ALL else pieces.in_labelled
        return Positions(fit, edit, score=fit & (targets != NOT_SCORED), read=everywhere)

    def windows(self, pieces: Pieces) -> list[Window]:
        targets = self.targets(pieces)
        return in_windows(self.backbone, pieces, targets, self.positions(pieces, targets))

    @property
    def scoring_mask(self) -> int | None:
        """The token that hides each scored piece in turn, if any does."""
        return self.backbone.mask_id if self.request.masked else None

    @property
    def edits_masks(self) -> bool | None:
        """Whether edits apply at the masks alone or spare them, so that an eraser meets only its own kind of vector.

        None where nothing is masked, or where `edit_at` names the places.
        """
        return None

    def at(self, site: Site) -> "Task":
        """The task as it is put at a site."""
        return self

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        """A sentence's windows, where they are not those that are fitted on. Only scored positions are read."""
        pieces = align(number, sentence)
        return self.framed(pieces, self.targets(pieces), self.chosen(pieces))

    def chosen(self, pieces: Pieces) -> np.ndarray:
        """The pieces [n] at `score_at`."""
        position = self.request.score_at
        return labelled(pieces.labels) if position == LABELLED else pieces.of_words(words_at(pieces.sentence, position))

    def framed(self, pieces: Pieces, targets: np.ndarray, chosen: np.ndarray) -> list[Window]:
        """Windows that score the `chosen` pieces [n], under edits at `edit_at`."""
        position, score = self.request.edit_at, chosen & (targets != NOT_SCORED)
        if position in (LABELLED, SCORED):
            edit = score if position == SCORED else pieces.in_labelled
        else:
            edit = pieces.of_words(words_at(pieces.sentence, position)) & (~pieces.bare | (position == ALL))
        positions = Positions(np.zeros_like(edit), edit, score, read=score)
        if not self.request.is_narrow():
            return in_windows(self.backbone, pieces, targets, positions)
        windows = in_windows(self.backbone, replace(pieces, labels=self.edit_labels(pieces, edit)), targets, positions)
        sole = self.sole_label(pieces, edit)
        return [replace(each, labels=np.where(each.words < 0, sole, each.labels)) for each in windows]

    def edit_labels(self, pieces: Pieces, edit: np.ndarray) -> np.ndarray:
        """The labels [n] that a swap or a head is given: a word's own, or else its sentence's."""
        return np.where(labelled(pieces.word_labels), pieces.word_labels, self.sole_label(pieces, edit))

    @staticmethod
    def sole_label(pieces: Pieces, edit: np.ndarray) -> np.ndarray:
        """The one label [1] of the edited words or, if they have none, of the sentence. Blank if there are several."""
        known = labelled(pieces.word_labels)
        found = np.unique(pieces.word_labels[known & edit if (known & edit).any() else known])
        return found if len(found) == 1 else blank(1, pieces.labels)

    def deciding(self, window: Window) -> np.ndarray:
        """The scored positions [n] that bear on accuracy."""
        return window.score

    def reaching(self, window: Window, site: Site) -> np.ndarray:
        """The positions [n] where an edit at `site` can change one of the window's scored outputs."""
        deciding = self.deciding(window)
        if site in ("head", self.backbone.depth):
            return deciding
        after = np.cumsum(deciding[::-1])[::-1] > 0
        return after if self.backbone.causal else np.full(len(after), after[0])

    def unlike_fitted(self, one: Pass) -> np.ndarray:
        """The positions [n] of a pass that have no label of their own, or differ from the fitted ones in masking."""
        own = one.window.own_label
        assert own is not None
        masked = np.zeros_like(own)
        masked[one.read] = one.mask_id is not None
        return ~own | (masked != self.request.masked) | self.request.labels_items

    def at_head(self, split: Split) -> Split:
        """A split's rows at the site `head`."""
        return split

    def scored(self, split: Split) -> Split:
        """The rows at the site `head` that are scored for a split's tokens."""
        return split.scored()

    def units(self, split: Split) -> Split:
        """Of the scored rows, one for each thing that is right or wrong."""
        return split

    def hits(self, sums: np.ndarray) -> np.ndarray:
        """How many of each sentence's units are right, from `accuracy` summed over its rows [..., sentences]."""
        return sums

    def resolved(self, targets: Tensor, unerased: Callable[[], Outputs]) -> Tensor:
        """The targets [n] to score against. `unerased` may cost a pass through the model."""
        return targets

    def predictions(self, outputs: Outputs) -> Tensor:
        """What `answer` names at each position [n]."""
        return outputs.predictions

    def accuracy(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """What each position [n] adds to its sentence's `hits`. Curves and fine-tuning read it too, not `measure`."""
        return (outputs.predictions == targets).float()

    def measure(self, outputs: Outputs, unerased: Outputs, targets: Tensor) -> dict[str, Tensor]:
        """Each of `measures` at each position [n]."""
        return {
            "accuracy": self.accuracy(outputs, targets),
            "kl": outputs.divergence_from(unerased),
            "log_likelihood": outputs.log_probabilities.gather(1, targets[:, None])[:, 0],
        }

    def changed(self, outputs: Outputs, unerased: Outputs) -> Tensor:
        """Whether the prediction at each position [n] is another than the unerased model's."""
        return outputs.predictions != unerased.predictions

    def answers(self, units: Split) -> Answers | None:
        """For a task with few answers. Among a whole vocabulary, near ties flip under any edit."""
        return None

    def given(self, log_odds: np.ndarray) -> np.ndarray | None:
        """Whether each unit is given each of `answers` [units, answers], if those are classes."""
        return None

    def deserved(self, targets: np.ndarray) -> np.ndarray | None:
        """The same for the gold labels, if there are any."""
        return None

    def log_odds(self, outputs: Outputs) -> Tensor:
        """What each position adds to those of each of the `answers` [n, answers], unless its margin says that."""
        return outputs.logits[:, :0]

    def right_answers(self, units: Split, predictions: np.ndarray) -> tuple[str, np.ndarray]:
        """What the task is scored against, and its value [units], given the unerased model's `predictions`."""
        if self.scored_on == "agreement":
            return "the model's prediction", predictions
        return "the right answer", units.tokens.targets

    def competence(self, units: Split, predictions: np.ndarray) -> Competence | None:
        """For a task at which guessing scores well."""
        return None

    @property
    def sees_its_targets(self) -> bool:
        return False

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """What fine-tuning lowers, summed over the positions."""
        return outputs.cross_entropy(targets)

    @abstractmethod
    def output_name(self, index: int) -> str:
        """The piece or the class behind one of the decoder's outputs."""

    def answer(self, sentence: Sentence, index: int) -> str:
        """A unit's target or prediction, in words."""
        return self.output_name(index)

    @abstractmethod
    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging:
        """How to group predictions in a confusion table, given the training tokens and their labels' names."""
