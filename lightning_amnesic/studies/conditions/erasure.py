"""The unedited model, erasure, and erasure with other variables held fixed."""

from collections.abc import Sequence
from dataclasses import replace

from lightning_amnesic.edits.controls import sparing
from lightning_amnesic.lightning.interventions import NO_INTERVENTION
from lightning_amnesic.studies.conditions.condition import Condition, Draws, Rounds
from lightning_amnesic.studies.questions import Question


def _amnesic(question: Question, _seeds: Sequence[int]) -> Draws:
    return Draws(question.erasing(question.eraser), curve=Rounds.of(question.rounds))


def _held(question: Question, _seeds: Sequence[int]) -> Draws | None:
    eraser = question.adjustment.eraser
    return None if eraser is None else Draws(question.erasing(eraser))


def held_control(control: Condition) -> Condition:
    """A control that is drawn from `question.eraser`, drawn from the held one and kept off the held directions."""

    def draw(question: Question, seeds: Sequence[int]) -> Draws | None:
        eraser, spared = question.adjustment.eraser, question.adjustment.spared
        if eraser is None or spared is None or not (draws := control.draw(replace(question, eraser=eraser), seeds)):
            return None
        return Draws(question.erasing(*(sparing(each.erasers[question.site], spared) for each in draws.interventions)))

    return replace(control, name=f"held_{control.name}", draw=draw, against=HELD.name, role="held control")


VANILLA = Condition("vanilla", lambda *_: Draws([NO_INTERVENTION]), against="amnesic")
AMNESIC = Condition("amnesic", _amnesic)
HELD = Condition("held", _held, against="vanilla", role="held")
