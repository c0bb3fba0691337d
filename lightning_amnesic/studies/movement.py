"""How far an eraser moves vectors unlike those that it was fitted on, such as other words' or masks'."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.swap import presence, separation
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stored.results import Movement, Note
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.tasks.reach import reaching, unlike_fitted

# About this many fitted vectors are measured, and passes of this many positions in all.
_FITTED_VECTORS = 2000
_POSITIONS = 8192
_FAR_BEYOND = 3


class UnfittedPositions(NamedTuple):
    """Some `passes`, each with the `positions` where an edit meets such a vector and can reach the score.

    They are `alone` if no other edit reaches it.
    """

    passes: list[Pass]
    positions: list[np.ndarray]
    alone: bool


class _UnfittedVectors(NamedTuple):
    """The unedited `vectors` [n, width] at those positions, with their `labels` and `sentences` [n]."""

    vectors: Tensor
    labels: np.ndarray
    sentences: np.ndarray
    alone: bool


def unfitted_positions(data: StudyData, site: Site) -> UnfittedPositions:
    backbone, passes, positions, size, alone = data.backbone, [], [], 0, True
    if data.fitted_here:
        return UnfittedPositions([], [], alone)
    reach = {id(window): reaching(window, site, backbone) for window in data.scored_windows}
    for one in (one for part in data.scored.dev.parts for one in part.shard.passes):
        if id(one.window) not in reach or not one.window.score[one.read].any() or size >= _POSITIONS:
            continue
        live = one.edit & reach[id(one.window)]
        if site.is_final(backbone.depth) and one.mask_id is not None:
            live &= one.is_read
        unfitted = live & unlike_fitted(one, data.request)
        alone &= np.array_equal(unfitted, live)
        if unfitted.any():
            passes.append(one)
            positions.append(unfitted)
            size += len(unfitted)
    return UnfittedPositions(passes, positions, alone)


def _unfitted_vectors(data: StudyData, sites: Sequence[Site]) -> dict[Site, _UnfittedVectors]:
    """For sites that have the same reach."""
    passes, positions, alone = unfitted_positions(data, sites[0]) if sites else ([], [], True)
    if not passes:
        return {}
    backbone, pooled, batches = data.backbone, data.scored.dev.pooled, []
    for run in backbone.batches(passes, data.cache.batch_size):
        batch, places = Passes.of(passes[run]), torch.from_numpy(np.flatnonzero(np.concatenate(positions[run])))
        batch = replace(batch, read=places, outputs=batch.outputs if pooled else places)
        with torch.no_grad():
            batches.append(backbone.run(batch.to(backbone.device), sites))
    # A whole text has one vector at the output head.
    kept = slice(1 if pooled and sites[0].is_head else None)
    labels = [one.window.labels[chosen][kept] for one, chosen in zip(passes, positions, strict=True)]
    sentences = np.repeat([one.window.sentence for one in passes], list(map(len, labels)))
    vectors = {site: torch.cat([batch[site] for batch in batches]).cpu() for site in sites}
    return {site: _UnfittedVectors(vectors[site], np.concatenate(labels), sentences, alone) for site in sites}


def at_position(questions: Sequence[Question], data: StudyData) -> list[Question]:
    """The questions as they stand under the `edit_at` of `data`, each with its `movement`."""
    sites, placed = list(dict.fromkeys(question.site for question in questions)), []
    unfitted: dict[Site, _UnfittedVectors] = {}
    for final in (True, False):
        unfitted |= _unfitted_vectors(data, [site for site in sites if site.is_final(data.backbone.depth) == final])
    for question in questions:
        movement = None
        if (met := unfitted.get(question.site)) is not None:
            movement = _movement(data, question.site, question.eraser, met)
            movement.separated, movement.present = _already_there(question, met)
        placed.append(replace(question, data=data, movement=movement))
    return placed


def movement_of(eraser: Eraser, site: Site, data: StudyData) -> Movement | None:
    """For an eraser outside a study."""
    met = _unfitted_vectors(data, [site]).get(site)
    return met and _movement(data, site, eraser, met)


def _movement(data: StudyData, site: Site, eraser: Eraser, met: _UnfittedVectors) -> Movement:
    def share(vectors: Tensor) -> float:
        return float(((eraser(vectors) - vectors).norm(dim=1) / vectors.norm(dim=1).clamp(min=1e-12)).mean())

    sample = data.sample(site)
    fitted = data.rows(sample.train.first(_FITTED_VECTORS), site, sample.concept).vectors
    return Movement(fitted=share(fitted), elsewhere=share(met.vectors))


def _already_there(question: Question, met: _UnfittedVectors) -> tuple[float | None, float | None]:
    """`Movement`'s `separated` and `present`."""
    known = labelled(met.labels)
    if not met.alone or len(np.unique(met.labels[known])) < 2:
        return None, None
    own = met.labels if question.label is None else (met.labels == question.label).astype(np.int64)
    vectors, labels = met.vectors[known], torch.from_numpy(own[known])
    moments, adjustment = question.train.moments, question.adjustment
    separated = separation(moments, vectors, labels, len(np.unique(met.sentences[known])))
    if not adjustment.separable:
        return separated, None
    return separated, presence(moments.concept, adjustment.regression.directions.own, vectors, labels)


def movement_notes(data: StudyData, movements: Sequence[tuple[Site, Movement | None]]) -> Iterator[Note]:
    """One note of each kind for a position, however many of its layers or labels it holds for."""
    at = data.request.edit_at
    if far := [(moved, site) for site, moved in movements if moved and moved.elsewhere > _FAR_BEYOND * moved.fitted]:
        worst, site = max(far, key=lambda pair: pair[0].elsewhere)
        message = (
            f"With edits at {at}, the eraser moves vectors unlike those it was fitted on by up to "
            f"{worst.elsewhere:.0%} of their length (site {site}), and the fitted ones by {worst.fitted:.0%}. "
            "A drop may be plain damage: compare it with the control matched_move."
        )
        yield Note(code="moved-far", message=message, count=len(far))
    if data.borrowed:
        message = (
            f"The directions at {at} are borrowed from the training data's labelled words, so a swap or erasure there "
            "may be far from the truth. Fit on items that have the same columns as those evaluated."
        )
        yield Note(code="borrowed-direction", message=message)
    if partly := [data.reached(site) for site, _ in movements if 0 < data.reached(site) < 1]:
        message = (
            f"An edit at {at} can reach the scored place in only {min(partly):.1%} of the evaluation sentences. "
            "The rest dilute its effect."
        )
        yield Note(code="partly-out-of-reach", message=message, count=len(partly))
