"""A condition's draws for a question with folds: each fold's texts get the edits that the other folds fitted."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from lightning_amnesic.edits.projection import ByFold
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.questions import Question


def drawn(condition: Condition, question: Question, seeds: Sequence[int]) -> Draws | None:
    first, folds = condition.draw(question, seeds), question.data.folds
    if first is None or folds is None or not first.interventions[0].edits:
        return first
    others = (replace(each, data=question.data, label=question.label) for each in question.other_folds)
    by_fold = [first, *filter(None, (condition.draw(each, seeds) for each in others))]
    if len(by_fold) <= len(question.other_folds):  # some fold cannot tell the property from what is held
        return None

    def joined(runs: Sequence[Sequence[Intervention]]) -> list[Intervention]:
        """A fold that lacks a rare class has fewer swaps, and repeats some."""
        site, fold_of = question.site, torch.from_numpy(folds.evaluated)
        edits = ([run[i % len(run)].edits[site] for run in runs] for i in range(len(runs[0])))
        return question.applying(*(ByFold(each, fold_of) for each in edits))

    interventions, refits = joined([x.interventions for x in by_fold]), joined([x.refits for x in by_fold])
    return replace(first, interventions=interventions, refits=refits)
