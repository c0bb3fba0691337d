"""The placebo: the deciding edit again, for made-up properties of the same shape as the real one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lightning_amnesic.edits.projection import Relabelled, Shift
from lightning_amnesic.edits.regression import Directions, held_erasers
from lightning_amnesic.edits.swap import swaps
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.conditions.counterfactuals import PATCH
from lightning_amnesic.studies.questions import Question, control_seeds
from lightning_amnesic.tasks.placebos import drawn_labels, uniform
from lightning_amnesic.tasks.units import unit_keys

_LEAST_SHUFFLES = 20


def _labels(question: Question, keys: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
    """[draws, keys]. The rates are the whole sample's, so that all folds of a cross-fit have the same placebos."""
    real = question.training.data.sample(question.site).train.tokens.labels
    pool = np.sort(real if question.label is None else (real == question.label).astype(np.int64))
    return np.stack([drawn_labels(keys, pool, seed) for seed in seeds])


def _directions(question: Question, seeds: Sequence[int]) -> list[Directions]:
    adjustment = question.adjustment
    keys = question.data.placebos.keys(adjustment.train, adjustment.labelled_words(adjustment.train))
    return adjustment.directions_for(torch.from_numpy(_labels(question, keys, seeds)))


def _erased(question: Question, seeds: Sequence[int]) -> Draws:
    return Draws(question.erasing(*held_erasers(question.train.moments, _directions(question, seeds))))


def _swapped(question: Question, seeds: Sequence[int]) -> Draws:
    data, concept, edits = question.data, question.sample.concept, []
    keys, starts = data.placebos.evaluated
    for turn, (directions, labels) in enumerate(
        zip(_directions(question, seeds), _labels(question, keys, seeds), strict=True)
    ):
        tables, _ = swaps(question.train.moments, directions.own, global_seed())
        shift = Shift(data.ranks.share(tables[turn % len(tables)]), concept)
        edits.append(Relabelled(shift, torch.from_numpy(labels), torch.from_numpy(starts)))
    return Draws(question.applying(*edits), labels=_labels(question, data.placebos.of_units(data.units), seeds))


def _shuffled(question: Question, seeds: Sequence[int]) -> Draws:
    """A patch fits nothing, so its own scores serve. Shuffling a pair's labels turns its effect round."""
    data, patches = question.data, PATCH.draw(question, seeds)
    assert patches is not None
    keys = data.placebos.of_units(data.units) if data.placebos.carrier == "words" else unit_keys(data.units)
    count = max(len(seeds), _LEAST_SHUFFLES)
    signs = np.stack([np.where(uniform(keys, seed) < 0.5, -1, 1) for seed in control_seeds(count)])
    return replace(patches, signs=signs, scored_as=PATCH.name)


PLACEBO = Condition("placebo", _erased, against="vanilla", role="placebo")


def placebo_for(deciding: Condition) -> Condition:
    return replace(PLACEBO, draw={"swap": _swapped, "patch": _shuffled}.get(deciding.name, _erased))
