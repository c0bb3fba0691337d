"""The swap: each edited vector moved to another class, beside a random move of the same length."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import blank, labelled
from lightning_amnesic.edits.controls import rotated
from lightning_amnesic.edits.projection import Shift, Toward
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
    return swaps(question.priors, offsets, global_seed())


def _shifting(question: Question, tables: Sequence[Tensor]) -> list[Intervention]:
    concept = question.data.drawn.concept
    if question.label is not None:  # batches carry the study's classes, not this question's two
        tables = [table[(torch.arange(concept.columns) == question.label).long()] for table in tables]
    # The first rank's, since a rotation can magnify the ranks' differences in rounding.
    return question.applying(*(Shift(question.data.ranks.share(table), concept) for table in tables))


def follows_counterfactuals(data: StudyData) -> bool:
    """Whether each text is swapped to the values that its counterfactuals have, and so as a patch would move it."""
    return data.request.counterfactuals and data.versions.values_known


def _toward(question: Question, directions: Sequence[Tensor]) -> tuple[list[Intervention], np.ndarray]:
    """For each of `directions`, an edit for each of the texts' destinations; and the weights of those."""
    data, concept = question.data, question.data.drawn.concept
    values, weights = data.versions.destinations(question.label)
    destinations = np.tile(blank(len(data.corpus.dev), values), (len(values), 1))
    destinations[:, data.versions.numbers] = values
    seen, rows = question.train.moments.design_variance.cpu() > 0, torch.arange(concept.columns)
    rows = rows if question.label is None else (rows == question.label).long()
    shared = (data.ranks.share(each)[rows] for each in directions)
    edits = (Toward(x, seen[rows], concept, torch.from_numpy(each)) for x in shared for each in destinations)
    return question.applying(*edits), weights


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
    refits = regression.refits() if data.answers else []
    if follows_counterfactuals(data):
        moves, weights = _toward(question, [regression.directions.own])
        return Draws(moves, refits=_toward(question, refits)[0], notes=notes, weights=weights)
    if refits:  # a table's rows are differences of rows, so all refits can go through side by side
        refits = list(torch.stack(_moves(question, torch.cat(refits, 1))[0]).mean(0).chunk(len(refits), 1))
    tables, exhaustive = _moves(question, regression.directions.own)
    return Draws(_shifting(question, tables), exhaustive, _shifting(question, refits), notes=notes)


def _total_swap(question: Question, seeds: Sequence[int]) -> Draws | None:
    draws = _swap(replace(question, adjustment=question.adjustment.with_gold_free), seeds)
    return draws and replace(draws, notes=())


def _random_swap(question: Question, seeds: Sequence[int]) -> Draws | None:
    adjustment = question.adjustment
    if not adjustment.separable:
        return None
    if follows_counterfactuals(question.data):
        own = adjustment.regression.directions.own
        moves, weights = _toward(question, [rotated(own, seed, adjustment.spared) for seed in seeds])
        return Draws(moves, weights=weights)
    tables, _ = _moves(question, adjustment.regression.directions.own)
    seeds = control_seeds(-(-len(seeds) // len(tables)) * len(tables))  # as many for each table
    return Draws(_shifting(question, [rotated(x, seed, adjustment.spared) for x, seed in zip(cycle(tables), seeds)]))


SWAP = Condition("swap", _swap, against="vanilla", role="swap")
TOTAL_SWAP = Condition("swap_total", _total_swap, against="vanilla", role="swap")
RANDOM_SWAP = Condition("swap_rand", _random_swap, against=SWAP.name, role="swap control")
