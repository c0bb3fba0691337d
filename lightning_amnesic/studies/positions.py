"""Where a question's edits land: whether they reach the scored place, and what they meet off the fitted vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.swap import presence, separation
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.stored.results import Movement, Note, Site
from lightning_amnesic.studies.questions import Question

# About this many fitted vectors are measured, and passes of this many positions in all.
_FITTED_VECTORS = 2000
_POSITIONS = 8192
_FAR_BEYOND = 3


class _Strays(NamedTuple):
    """Unerased `vectors` [n, width] at edited places unlike the fitted ones, with `labels` and `sentences` [n].

    They are `alone` if no other edit reaches the score.
    """

    vectors: Tensor
    labels: np.ndarray
    sentences: np.ndarray
    alone: bool


def placed(questions: Sequence[Question], data: StudyData) -> list[Question]:
    """The questions as they stand under the data's `edit_at`."""
    request, sites = data.task.request, list(dict.fromkeys(question.site for question in questions))
    last = [site for site in sites if site in ("head", data.backbone.depth)]
    strays = _strays(data, last) | _strays(data, [site for site in sites if site not in last])
    reached = {site: data.reached(site) for site in sites}
    edit_at = request.edit_at if request.mapped or request.edit_at != LABELLED else None
    found = []
    for question in questions:
        movement = None
        if (met := strays.get(question.site)) is not None:
            movement = _movement(data, question.site, question.eraser, met)
            movement.separated, movement.present = _already_there(question, met)
        found.append(replace(question, edit_at=edit_at, reached=reached[question.site], movement=movement))
    return found


def _strays(data: StudyData, sites: Sequence[Site]) -> dict[Site, _Strays]:
    """For sites that have the same reach."""
    if not sites:
        return {}
    task, backbone, size, alone = data.task, data.backbone, 0, True
    reaching = {id(window): task.reaching(window, sites[0]) for window in data.scored_windows}
    last = sites[0] in ("head", backbone.depth)
    chosen: list[tuple[Pass, np.ndarray]] = []
    for one in (one for part in data.scored.dev.parts for one in part.shard.passes):
        if id(one.window) not in reaching or not one.window.score[one.read].any() or size >= _POSITIONS:
            continue
        live = one.edit & reaching[id(one.window)]
        if last and one.mask_id is not None:
            live &= np.isin(np.arange(len(live)), one.read)
        strays = live & task.unlike_fitted(one)
        alone &= np.array_equal(strays, live)
        if strays.any():
            chosen.append((one, strays))
            size += len(strays)
    found, passes = [], [one for one, _ in chosen]
    for run in backbone.batches(passes, data.cache.batch_size):
        batch = Passes.of(passes[run])
        places = torch.from_numpy(np.flatnonzero(np.concatenate([strays for _, strays in chosen[run]])))
        batch = replace(
            batch, read=places, outputs=batch.outputs if data.scored.dev.pooled else places, one_read_each=None
        )
        with torch.no_grad():
            found.append(backbone(batch.to(backbone.device), sites))
    if not found:
        return {}
    # A whole text has one vector at the head.
    kept = slice(1 if data.scored.dev.pooled and sites[0] == "head" else None)
    labels = [one.window.labels[strays][kept] for one, strays in chosen]
    sentences = np.repeat([one.window.sentence for one in passes], list(map(len, labels)))
    vectors = {site: torch.cat([each[site] for each in found]).float().cpu() for site in sites}
    return {site: _Strays(vectors[site], np.concatenate(labels), sentences, alone) for site in sites}


def _movement(data: StudyData, site: Site, eraser: Eraser, strays: _Strays) -> Movement:
    def share(vectors: Tensor) -> float:
        return float(((eraser(vectors) - vectors).norm(dim=1) / vectors.norm(dim=1).clamp(min=1e-12)).mean())

    sample = data.sample(site)
    fitted = data.rows(sample.train.first(_FITTED_VECTORS), site, sample.concept).vectors
    return Movement(fitted=share(fitted), elsewhere=share(strays.vectors))


def _already_there(question: Question, strays: _Strays) -> tuple[float | None, float | None]:
    """`Movement`'s `separated` and `present`."""
    known = labelled(strays.labels)
    if not strays.alone or len(np.unique(strays.labels[known])) < 2:
        return None, None
    own = strays.labels if question.label is None else (strays.labels == question.label).astype(np.int64)
    vectors, labels = strays.vectors[known], torch.from_numpy(own[known])
    moments, hold = question.train.moments, question.hold
    separated = separation(moments, vectors, labels, len(np.unique(strays.sentences[known])))
    if not hold.separable:
        return separated, None
    return separated, presence(moments.concept, hold.regression.directions.own, vectors, labels)


def warnings(questions: Sequence[Question]) -> Iterator[Note]:
    """One note of each kind for each position, however many layers or labels it holds for."""
    for position in dict.fromkeys(question.edit_at for question in questions):
        here = [(each.site, each.reached, each.movement) for each in questions if each.edit_at == position]
        yield from _warnings(position or LABELLED, here)


def warnings_for(eraser: Eraser, site: Site, data: StudyData) -> list[Note]:
    """The same for an eraser outside a study."""
    strays = _strays(data, [site]).get(site)
    movement = None if strays is None else _movement(data, site, eraser, strays)
    return list(_warnings(data.task.request.edit_at, [(site, data.reached(site), movement)]))


def _warnings(at: str, found: Sequence[tuple[Site, float, Movement | None]]) -> Iterator[Note]:
    if far := [(moved, site) for site, _, moved in found if moved and moved.elsewhere > _FAR_BEYOND * moved.fitted]:
        worst, site = max(far, key=lambda pair: pair[0].elsewhere)
        message = (
            f"With edits at {at}, the eraser moves vectors unlike those it was fitted on by up to "
            f"{worst.elsewhere:.0%} of their length (site {site}), and the fitted ones by {worst.fitted:.0%}. "
            "A drop may be plain damage: compare it with the control matched_move."
        )
        yield Note(code="moved-far", message=message, count=len(far))
    if partly := [reached for _, reached, _ in found if 0 < reached < 1]:
        message = (
            f"An edit at {at} can reach the scored place in only {min(partly):.1%} of the evaluation sentences. "
            "The rest dilute its effect."
        )
        yield Note(code="partly-out-of-reach", message=message, count=len(partly))
