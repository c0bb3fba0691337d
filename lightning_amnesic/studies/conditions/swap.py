"""The swap: each edited vector moved to another class, beside a random move of the same length."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.edits.controls import turned
from lightning_amnesic.edits.swap import swaps
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.comparison import Intervention
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.heads import Swap
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stored.results import Note
from lightning_amnesic.studies.conditions.controls import control_seeds
from lightning_amnesic.studies.questions import Arm, Question

SWAP = "swap"


def _unlabelled(data: StudyData) -> tuple[int, int]:
    """How many edited pieces have no class that training knows, and how many are edited."""
    labels = np.concatenate([window.labels[window.edit] for window in data.scored_windows])
    known = np.isin(labels, data.drawn.train.tokens.labels) if data.drawn.concept.names else labelled(labels)
    return int((~known).sum()), len(labels)


def check_swap(data: StudyData) -> None:
    unlabelled, edited = _unlabelled(data)
    require(
        unlabelled < edited or not edited,
        f"A swap needs to know each vector's class, and no word at {data.task.request.edit_at} has, or stands in "
        "a sentence with, one of the training data's. Give it one, or leave swap out of --interventions.",
    )


def swaps_unasked(data: StudyData) -> bool:
    """With few answers, the swap is what gives the size of the effect, wherever units have a label to swap."""
    unlabelled, edited = _unlabelled(data)
    return data.answers is not None and unlabelled < edited and labelled(data.units.tokens.labels).mean() > 0.5


def swap_arms(question: Question, data: StudyData, draws: int) -> list[Arm]:
    hold, moments = question.hold, question.train.moments
    if not hold.separable:
        return []
    tables, exhaustive = swaps(moments, hold.regression.directions.own, global_seed())
    concept, notes = data.drawn.concept, []

    def moving(moves: Sequence[Tensor]) -> list[Intervention]:
        if question.label is not None:  # batches carry the study's classes, not this question's two
            moves = [table[(torch.arange(concept.columns) == question.label).long()] for table in moves]
        return [Intervention({question.site: Swap(table, concept)}) for table in moves]

    seeds = control_seeds(-(-draws // len(tables)) * len(tables))
    # The first rank's, since a rotation can magnify the ranks' differences in rounding.
    random = [data.ranks.share(turned(table, seed, hold.spared)) for table, seed in zip(cycle(tables), seeds)]
    unlabelled, edited = _unlabelled(data)
    if unlabelled:
        message = (
            f"The swap leaves {unlabelled:,} of {edited:,} pieces at {data.task.request.edit_at} as they are, since "
            "they have no label that was fitted on. Under --data.pieces, only one piece of a word may have it."
        )
        notes.append(Note(code="swap-unlabelled", message=message, count=unlabelled))
    arms = [
        Arm(SWAP, moving(tables), against="vanilla", role="swap", notes=notes, exhaustive=exhaustive),
        Arm("swap_rand", moving(random), against=SWAP, role="swap control"),
    ]
    if data.answers is not None:
        # An error in the fitted direction lies along whatever varies most, which is often the answer itself.
        again = [torch.stack(swaps(moments, each, global_seed())[0]).mean(0) for each in hold.regression.refits()]
        arms.append(Arm("swap_refits", moving(again), refits=SWAP))
    return arms
