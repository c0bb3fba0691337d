"""What every task has. A task overrides what it does differently."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from torch import Tensor

from lightning_amnesic.encoding.alignment import Pieces, Positions, in_windows
from lightning_amnesic.encoding.architectures import Objective
from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.encoding.readout import Outputs
from lightning_amnesic.encoding.splits import Split, Tokens
from lightning_amnesic.encoding.windows import NOT_SCORED, Window
from lightning_amnesic.errors import require
from lightning_amnesic.no_label import labelled
from lightning_amnesic.results import Site, Terms


class Measure(NamedTuple):
    """A figure that is averaged over scored positions, and its range. A `relative` one is a distance from vanilla."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    relative: bool = False


@dataclass(frozen=True)
class Request:
    """What the flags and the data ask of a task. The data may have `gold` labels, and the property `labels_texts`."""

    property: str = "label"
    masked: bool = False
    label_of: Literal["current", "predicted"] = "current"
    gold: bool = False
    labels_texts: bool = False


class Tagging(NamedTuple):
    """The tag of each output that has one, and `how` it was chosen."""

    tags: dict[int, str]
    how: str


class Task(ABC):
    """By default a task fits on and scores the labelled pieces, and edits every piece of the text.

    Attributes:
        name: What results call it.
        objective: The checkpoints that it suits.
        terms: Its words in a report.
        measures: The figures that `measure` gives. The verdict reads `accuracy`.
    """

    name: ClassVar[str]
    objective: ClassVar[Objective]
    terms: Terms
    measures: ClassVar[tuple[Measure, ...]] = (
        Measure("accuracy", 0, 1),
        Measure("kl", 0, relative=True),
        Measure("log_likelihood"),
    )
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

    @property
    def layers(self) -> range:
        """The layers at which an edit can reach the output."""
        return range(self.backbone.depth + 1)

    def check(self, site: Site) -> None:
        """Refuse a request that this model cannot serve at `site`."""
        backbone = self.backbone
        backbone.check(site)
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
        fit, everywhere = labelled(pieces.labels), np.ones(len(pieces), bool)
        return Positions(fit, edit=everywhere, score=fit & (targets != NOT_SCORED), read=everywhere)

    def windows(self, pieces: Pieces) -> list[Window]:
        targets = self.targets(pieces)
        return in_windows(self.backbone, pieces, targets, self.positions(pieces, targets))

    def at_head(self, split: Split) -> Split:
        """A split's rows at the site `head`."""
        return split

    def scored(self, split: Split) -> Split:
        """The rows at the site `head` that are scored for a split's tokens."""
        return split.scored()

    def resolved(self, targets: Tensor, unerased: Callable[[], Outputs]) -> Tensor:
        """The targets [n] to score against. `unerased` may cost a pass through the model."""
        return targets

    def accuracy(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """Whether each position [n] is right. Curves and fine-tuning read it too, so override it, not `measure`."""
        return (outputs.predictions == targets).float()

    def measure(self, outputs: Outputs, unerased: Outputs, targets: Tensor) -> dict[str, Tensor]:
        """Each of `measures` at each position [n]."""
        logs = outputs.log_probabilities
        return {
            "accuracy": self.accuracy(outputs, targets),
            "kl": (unerased.log_probabilities - logs).mul_(unerased.probabilities).sum(1),
            "log_likelihood": logs.gather(1, targets[:, None])[:, 0],
        }

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """What fine-tuning lowers, summed over the positions."""
        return outputs.cross_entropy(targets)

    @abstractmethod
    def output_name(self, index: int) -> str:
        """The piece or the class behind one of the decoder's outputs."""

    @abstractmethod
    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging:
        """How to group predictions in a confusion table, given the training tokens and their labels' names."""
