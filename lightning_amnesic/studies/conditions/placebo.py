"""The placebo: the deciding edit again, for made-up properties of the same shape as the real one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.edits.projection import Relabelled, Shift
from lightning_amnesic.edits.regression import held_erasers
from lightning_amnesic.edits.swap import swaps
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.runtime.devices import to_device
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
    return drawn_labels(keys, pool, seeds)


def _for_training(question: Question, seeds: Sequence[int]) -> Tensor:
    adjustment = question.adjustment
    keys = question.data.placebos.keys(adjustment.train, adjustment.labelled_words(adjustment.train))
    return torch.from_numpy(_labels(question, keys, seeds))


def _erased(question: Question, seeds: Sequence[int]) -> Draws:
    directions = question.adjustment.directions_for(_for_training(question, seeds))
    return Draws(question.erasing(*held_erasers(question.train.moments, directions)))


def _swapped(question: Question, seeds: Sequence[int]) -> Draws:
    data, concept, edits = question.data, question.sample.concept, []
    distinct, *by_sentence = data.placebos.evaluated
    keys, starts = (to_device(each, data.ranks.device) for each in by_sentence)
    offsets = question.adjustment.offsets_for(_for_training(question, seeds))
    for turn, (own, labels) in enumerate(zip(offsets, _labels(question, distinct, seeds), strict=True)):
        tables, _ = swaps(question.priors, own, global_seed())
        shift = Shift(data.ranks.share(tables[turn % len(tables)]), concept)
        edits.append(Relabelled(shift, torch.from_numpy(labels), keys, starts))
    return Draws(question.applying(*edits), labels=_labels(question, data.placebos.of_units(data.units), seeds))


def _shuffled(question: Question, seeds: Sequence[int]) -> Draws:
    """A patch fits nothing, so its own scores serve. Shuffling a pair's labels turns its effect round."""
    data, patches = question.data, PATCH.draw(question, seeds)
    assert patches is not None
    keys = data.placebos.of_units(data.units) if data.placebos.carrier == "words" else unit_keys(data.units)
    signs = np.where(uniform(keys, control_seeds(max(len(seeds), _LEAST_SHUFFLES))) < 0.5, -1, 1)
    return replace(patches, signs=signs, scored_as=PATCH.name)


PLACEBO = Condition("placebo", _erased, against="vanilla", role="placebo")


def placebo_for(deciding: Condition) -> Condition:
    return replace(PLACEBO, draw={"swap": _swapped, "patch": _shuffled}.get(deciding.name, _erased))
