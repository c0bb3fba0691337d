"""Where a question's edits land: whether they reach the scored place, and how far they move vectors off their data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.corpora.positions import LABELLED
from lightning_amnesic.encoding.passes import Pass, Passes
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.modules.study_data import StudyData
from lightning_amnesic.results import Movement, Note, Site
from lightning_amnesic.studies.questions import Question

# A mean length needs few vectors: about this many fitted ones, and passes of this many positions in all.
_FITTED_VECTORS = 2000
_POSITIONS = 2048
_FAR_BEYOND = 3


def placed(questions: Sequence[Question], data: StudyData) -> list[Question]:
    """The questions as they stand under the data's `edit_at`."""
    request, sites = data.task.request, list(dict.fromkeys(question.site for question in questions))
    last = [site for site in sites if site in ("head", data.backbone.depth)]
    strays = _stray_vectors(data, last) | _stray_vectors(data, [site for site in sites if site not in last])
    reached = {site: data.reached(site) for site in sites}
    edit_at = request.edit_at if request.mapped or request.edit_at != LABELLED else None
    return [
        replace(q, edit_at=edit_at, reached=reached[q.site], movement=_movement(q, strays.get(q.site), data))
        for q in questions
    ]


def _stray_vectors(data: StudyData, sites: Sequence[Site]) -> dict[Site, Tensor]:
    """Unerased vectors [n, width] at edited places that are unlike the fitted ones, for sites with the same reach."""
    task, backbone, size = data.task, data.backbone, 0
    chosen: dict[int, np.ndarray] = {}
    for window in data.scored_windows if sites else ():
        if (strays := task.strays(window) & task.reaching(window, sites[0])).any():
            chosen[id(window)] = strays
    passes: list[Pass] = []
    for one in (one for part in data.scored.dev.parts if chosen for one in part.shard.passes):
        if id(one.window) in chosen and size < _POSITIONS:
            passes.append(one)
            size += len(one.window.ids)
    found = []
    for run in backbone.batches(passes, data.cache.batch_size):
        batch, read = Passes.of(passes[run]), np.concatenate([chosen[id(one.window)] for one in passes[run]])
        places = torch.from_numpy(np.flatnonzero(read))
        outputs = batch.outputs if data.scored.dev.pooled else places
        with torch.no_grad():
            found.append(
                backbone(replace(batch, read=places, outputs=outputs, one_read_each=False).to(backbone.device), sites)
            )
    return {site: torch.cat([each[site] for each in found]).float() for site in sites if found}


def _share_moved(eraser: Eraser, vectors: Tensor) -> float:
    return float(((eraser(vectors) - vectors).norm(dim=1) / vectors.norm(dim=1).clamp(min=1e-12)).mean())


def _movement(question: Question, strays: Tensor | None, data: StudyData) -> Movement | None:
    if strays is None:
        return None
    fitted = data.rows(question.sample.train.first(_FITTED_VECTORS), question.site, question.sample.concept)
    return Movement(
        fitted=_share_moved(question.eraser, fitted.vectors), elsewhere=_share_moved(question.eraser, strays)
    )


def warnings(questions: Sequence[Question]) -> Iterator[Note]:
    """One note of each kind for each position, however many layers or labels it holds for."""
    for position in dict.fromkeys(question.edit_at for question in questions):
        here, at = [question for question in questions if question.edit_at == position], position or LABELLED
        moved = [
            (q.movement, q.site) for q in here if q.movement and q.movement.elsewhere > _FAR_BEYOND * q.movement.fitted
        ]
        if moved:
            worst, site = max(moved, key=lambda pair: pair[0].elsewhere)
            message = (
                f"With edits at {at}, the eraser moves vectors unlike those it was fitted on by up to "
                f"{worst.elsewhere:.0%} of their length (site {site}), and the fitted ones by {worst.fitted:.0%}. "
                "A drop may be plain damage: compare it with Matched move."
            )
            yield Note(code="moved-far", message=message, count=len(moved))
        if partly := [question.reached for question in here if 0 < question.reached < 1]:
            message = (
                f"An edit at {at} can reach the scored place in only {min(partly):.1%} of the evaluation sentences. "
                "The rest dilute its effect."
            )
            yield Note(code="partly-out-of-reach", message=message, count=len(partly))
