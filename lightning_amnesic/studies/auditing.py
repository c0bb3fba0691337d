"""Probing a question's vectors before and after erasure."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from pydantic import BaseModel

from lightning_amnesic.encoding.splits import Split
from lightning_amnesic.erasure.audit import LinearProbes, audit_with, mlp_check
from lightning_amnesic.erasure.concepts import Classes
from lightning_amnesic.erasure.rows import Rows
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.sampling import Sample
from lightning_amnesic.modules.study_data import StudyData
from lightning_amnesic.results import Audit, ProbeAccuracy, ProbeCheck
from lightning_amnesic.studies.folder import Folder
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.settings import StudySettings

# The audit's probes hold their vectors in memory, so they get no more than this many.
_MOST_PROBED = 100_000
_MOST_FOR_MLP = 20_000


class Probed(BaseModel):
    probe: ProbeAccuracy
    audit: Audit | None = None


def audited(
    question: Question,
    data: StudyData,
    folder: Folder,
    settings: StudySettings,
    others: Mapping[str, Sample] | None = None,
) -> Probed:
    """The stored audit, after making it if it is missing. It also says what erasure does to `others`."""

    def work() -> bytes:
        with folder.timed("audit"):
            return _probed(question, data, settings, others or {}).model_dump_json().encode()

    return folder.step(f"{question.key}-audit.json", work, Probed.model_validate_json)


def _probed(question: Question, data: StudyData, settings: StudySettings, others: Mapping[str, Sample]) -> Probed:
    sample, eraser, fit = question.sample, question.eraser, question.fit
    rows = partial(data.rows, site=question.site, concept=sample.concept)
    if fit.rounds:
        probe = ProbeAccuracy(majority=fit.majority, before=fit.rounds[0].accuracy, after=fit.rounds[-1].accuracy)
        if not settings.audit:
            return Probed(probe=probe)
    probes = LinearProbes(eraser, rows(sample.train.first(_MOST_PROBED)))
    if not fit.rounds:
        probe = _on_dev(probes, rows(sample.dev))
    if not settings.audit:
        return Probed(probe=probe)

    heldout = rows(sample.heldout).gathered()
    found = audit_with(probes, heldout, torch.from_numpy(sample.heldout.tokens.sentences))
    if settings.audit_mlp:
        train = rows(sample.train.first(_MOST_FOR_MLP)).gathered(first_only=True)
        mlp = partial(mlp_check, probes.probing, eraser, train, heldout, global_seed())
        found.mlp = ProbeCheck.model_validate_json(data.ranks.from_first(lambda: mlp().model_dump_json().encode()))
    for name, other in others.items():
        seen, unseen = (rows(each, concept=other.concept) for each in (other.train.first(_MOST_PROBED), other.heldout))
        found.other_properties[name] = LinearProbes(eraser, seen).check(unseen.gathered())
    return Probed(probe=probe, audit=found)


def _on_dev(probes: LinearProbes, dev: Rows) -> ProbeAccuracy:
    probing = probes.probing
    before, after = probing.figure_on(probes.before, dev), probing.figure_on(probes.after, dev.map(probes.eraser))
    return ProbeAccuracy(majority=probing.baseline(dev), before=before, after=after, measure=probing.measure)


def other_properties(sample: Sample) -> dict[str, Sample]:
    """The same tokens under each further property of words that can be probed on them."""
    sentences = [] if sample.train.pooled else [*sample.train.sentences, *sample.dev.sentences]
    found = {}
    for name in dict.fromkeys(name for sentence in sentences for name in sentence.others):
        names = {label for each in sentences for label in each.others.get(name, ()) if label is not None}
        concept = Classes(tuple(sorted(names)))
        other = sample.relabelled(partial(_other_labels, name=name, concept=concept), concept)
        if len(other.heldout) and len(set(other.train.tokens.labels.tolist())) > 1:
            found[name] = other
    return found


def _other_labels(split: Split, name: str, concept: Classes) -> np.ndarray:
    columns = (split.sentences[number].others.get(name) for number in split.tokens.sentences)
    return concept.encode(
        [column[at] if column else None for column, at in zip(columns, split.tokens.words, strict=True)]
    )
