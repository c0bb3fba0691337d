"""The model on the changed text, and on the text with a site's vectors patched in from there."""

from collections.abc import Sequence

from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.models.tokenising.windows import CONTROL
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.questions import Question


def _each_version(question: Question, patches: bool) -> Draws:
    weights = question.data.versions.weights(question.label)
    site = question.site if patches else None
    return Draws([Intervention(version=slot, patch=site) for slot in range(len(weights))], weights=weights)


def _counterfactual(question: Question, _seeds: Sequence[int]) -> Draws:
    return _each_version(question, patches=False)


def _patch(question: Question, _seeds: Sequence[int]) -> Draws:
    return _each_version(question, patches=True)


def _same_class(_question: Question, _seeds: Sequence[int]) -> Draws:
    return Draws([Intervention(version=CONTROL)])


def _same_class_patch(question: Question, _seeds: Sequence[int]) -> Draws:
    return Draws([Intervention(version=CONTROL, patch=question.site)])


COUNTERFACTUAL = Condition("counterfactual", _counterfactual, against="vanilla", role="counterfactual")
PATCH = Condition("patch", _patch, against="vanilla", role="patch")
SAME_CLASS = Condition("counterfactual_rand", _same_class, against=COUNTERFACTUAL.name, role="counterfactual control")
SAME_CLASS_PATCH = Condition("patch_rand", _same_class_patch, against=PATCH.name, role="patch control")
