"""The swap: each edited vector moved to another class, beside a random move of the same length."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.edits.controls import rotated
from lightning_amnesic.edits.projection import Shift
from lightning_amnesic.edits.swap import swaps
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stored.results import Note
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.questions import Question, control_seeds


def unlabelled_pieces(data: StudyData) -> tuple[int, int]:
    """How many edited pieces have no class that training knows, and how many are edited."""
    labels = np.concatenate([window.labels[window.edit] for window in data.scored_windows])
    known = np.isin(labels, data.drawn.train.tokens.labels) if data.drawn.concept.names else labelled(labels)
    return int((~known).sum()), len(labels)


def _moves(question: Question, offsets: Tensor) -> tuple[list[Tensor], bool]:
    return swaps(question.train.moments, offsets, global_seed())


def _shifting(question: Question, tables: Sequence[Tensor]) -> list[Intervention]:
    concept = question.data.drawn.concept
    if question.label is not None:  # batches carry the study's classes, not this question's two
        tables = [table[(torch.arange(concept.columns) == question.label).long()] for table in tables]
    # The first rank's, since a rotation can magnify the ranks' differences in rounding.
    return question.applying(*(Shift(question.data.ranks.share(table), concept) for table in tables))


def _swap(question: Question, _seeds: Sequence[int]) -> Draws | None:
    if not question.adjustment.separable:
        return None
    data, regression, notes = question.data, question.adjustment.regression, []
    unlabelled, edited = unlabelled_pieces(data)
    if unlabelled:
        message = (
            f"The swap leaves {unlabelled:,} of {edited:,} pieces at {data.request.edit_at} as they are, since "
            "they have no label that was fitted on. Under --data.pieces, only one piece of a word may have it."
        )
        notes.append(Note(code="swap-unlabelled", message=message, count=unlabelled))
    # An error in the fitted direction lies along whatever varies most, which is often the answer itself.
    refits = [torch.stack(_moves(question, x)[0]).mean(0) for x in regression.refits()] if data.answers else []
    tables, exhaustive = _moves(question, regression.directions.own)
    return Draws(_shifting(question, tables), exhaustive, _shifting(question, refits), notes=notes)


def _random_swap(question: Question, seeds: Sequence[int]) -> Draws | None:
    adjustment = question.adjustment
    if not adjustment.separable:
        return None
    tables, _ = _moves(question, adjustment.regression.directions.own)
    seeds = control_seeds(-(-len(seeds) // len(tables)) * len(tables))  # as many for each table
    return Draws(_shifting(question, [rotated(x, seed, adjustment.spared) for x, seed in zip(cycle(tables), seeds)]))


SWAP = Condition("swap", _swap, against="vanilla", role="swap")
RANDOM_SWAP = Condition("swap_rand", _random_swap, against=SWAP.name, role="swap control")
