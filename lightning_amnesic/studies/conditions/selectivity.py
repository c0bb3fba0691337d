"""Selectivity: fine-tune a head on erased vectors with the gold label, and without it."""

from collections.abc import Sequence

import torch

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.lightning.comparison import Intervention
from lightning_amnesic.lightning.heads import FrozenProjection
from lightning_amnesic.stored.results import Site
from lightning_amnesic.studies.questions import Arm, Question
from lightning_amnesic.studies.training import TrainedHead, Training

HEADS = {"selectivity": ("selectivity", "selectivity_withheld"), "selectivity_unerased": ("selectivity_unerased",)}
"""The heads that each of these controls fine-tunes."""


def _arm(name: str, site: Site, eraser: Eraser, trained: TrainedHead, against: str | None = None) -> Arm:
    draw = Intervention.restoring(site, FrozenProjection(eraser), trained.head)
    details = {"epochs": trained.epochs, "heldout_loss": trained.loss}
    return Arm(name, [draw], against, details=details, notes=trained.notes)


def selectivity(question: Question, seeds: Sequence[int], training: Training) -> list[Arm]:
    (given, withheld), site, eraser, fit = HEADS["selectivity"], question.site, question.eraser, question.fit
    return [
        _arm(given, site, eraser, training.head(given, "Selectivity", eraser, fit), against=withheld),
        _arm(
            withheld, site, eraser, training.head(withheld, "Selectivity, label withheld", eraser, fit, withheld=True)
        ),
    ]


def selectivity_unerased(question: Question, seeds: Sequence[int], training: Training) -> list[Arm]:
    (name,), nothing = HEADS["selectivity_unerased"], Eraser.orthogonal(torch.zeros(question.eraser.width, 0))
    return [_arm(name, question.site, nothing, training.head(name, "Selectivity, unerased", nothing, None))]
