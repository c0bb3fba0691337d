"""Selectivity: fine-tune a head on erased vectors with the property's label, and without it."""

from collections.abc import Sequence

import torch

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.questions import Question


def _fine_tuned(
    name: str, title: str, against: str | None = None, withheld: bool = False, erases: bool = True
) -> Condition:
    def draw(question: Question, _seeds: Sequence[int]) -> Draws:
        eraser = question.eraser if erases else Eraser.orthogonal(torch.zeros(question.eraser.width, 0))
        trained = question.training.head(name, title, eraser, question.fit if erases else None, withheld)
        restoring = Intervention.restoring(question.site, Projection(eraser), trained.head)
        return Draws([restoring], details={"epochs": trained.epochs, "heldout_loss": trained.loss}, notes=trained.notes)

    return Condition(name, draw, against, run_only=True)


WITHOUT_LABEL = _fine_tuned("selectivity_withheld", "Selectivity, label withheld", withheld=True)
WITH_LABEL = _fine_tuned("selectivity", "Selectivity", against=WITHOUT_LABEL.name)
UNERASED = _fine_tuned("selectivity_unerased", "Selectivity, unerased", erases=False)
FINE_TUNED = (WITH_LABEL, WITHOUT_LABEL, UNERASED)
