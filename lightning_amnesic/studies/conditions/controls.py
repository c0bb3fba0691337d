"""The conditions that erasure is set against: random erasers, a second method, and an eraser of random labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xxhash

from lightning_amnesic.edits import controls
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.models.splits import Split
from lightning_amnesic.stored.results import Note
from lightning_amnesic.studies.conditions.condition import Condition, Draws, Rounds
from lightning_amnesic.studies.questions import Question

_MATCHED_WITHIN = 0.02


def random_control(name: str, eraser_for: Callable[[Question, int], Eraser], about: str | None = None) -> Condition:
    """A random eraser to set beside the real one. `eraser_for` draws one for a seed."""

    def draw(question: Question, seeds: Sequence[int]) -> Draws:
        return Draws(question.erasing(*(eraser_for(question, seed) for seed in seeds)))

    return Condition(name, draw, against="amnesic", role="control", about=about)


def _rand(question: Question, seeds: Sequence[int]) -> Draws:
    erasers = (controls.rand(question.eraser, seed) for seed in seeds)
    return Draws(question.erasing(*erasers), curve=Rounds(Rounds.of(question.rounds).directions))


def _matched(question: Question, seeds: Sequence[int]) -> Draws:
    eraser, covariance = question.eraser, question.covariance
    draws = Draws(question.erasing(*(controls.matched(eraser, covariance, seed) for seed in seeds)))
    wanted, removed = eraser.variance_removed(covariance), question.variance_removed(draws.interventions)
    if abs(removed - wanted) <= _MATCHED_WITHIN * wanted:
        return draws
    message = (
        f"The matched control removes {removed:.1%} of the variance, and the eraser {wanted:.1%}. "
        "No random subspace of that rank comes closer."
    )
    return replace(draws, notes=[Note(code="control-unmatched", message=message)])


def _leace(question: Question, _seeds: Sequence[int]) -> Draws:
    return Draws(question.erasing(leace(question.train.moments)))


def random_labels(split: Split, pool: np.ndarray, seed: int) -> np.ndarray:
    """A fixed label for each word type (or each whole text), drawn from `pool`."""
    types = (" ".join(words[span]) for words, span in map(split.span, range(len(split))))
    return pool[[xxhash.xxh3_64_intdigest(each.casefold().encode(), seed) * len(pool) >> 64 for each in types]]


def _control_task(question: Question, _seeds: Sequence[int]) -> Draws:
    """Hewitt and Liang's: random labels at the property's rates, erased for as many rounds as the property took."""
    sample, training = question.sample, question.training
    labels = partial(random_labels, pool=np.sort(sample.train.tokens.labels), seed=global_seed())
    fit_data = question.data.fit_data(sample.relabelled(labels, sample.concept), question.site)
    callback = training.callback.afresh(rounds=len(question.rounds) or None)
    eraser, fit = training.eraser("erasers/control-task", fit_data, callback)
    return Draws(question.erasing(eraser), curve=Rounds.of(fit.rounds))


RAND = Condition("rand", _rand, against="amnesic", role="control")
MATCHED = Condition("matched", _matched, against="amnesic", role="control")
MATCHED_MOVE = random_control("matched_move", lambda question, seed: controls.matched_move(question.eraser, seed))
DROPOUT = random_control("dropout", lambda question, seed: controls.dropout(question.eraser, seed))
LEACE = Condition("leace", _leace, against="vanilla", role="least change")
CONTROL_TASK = Condition("control_task", _control_task, against="amnesic", run_only=True)
