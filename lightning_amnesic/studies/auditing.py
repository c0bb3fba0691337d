"""Probing a question's vectors before and after erasure."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic import BaseModel

from lightning_amnesic.data.holding import values_in
from lightning_amnesic.edits.audit import AuditRows, LinearProbes, audit_with, mlp_check
from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.models.splits import Split, shuffled
from lightning_amnesic.stats.thresholds import LEAST_AUDITED
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import Audit, ProbeAccuracy, ProbeCheck
from lightning_amnesic.studies.adjustment import column_values
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.settings import StudySettings
from lightning_amnesic.tasks.sampling import Sample
from lightning_amnesic.tasks.units import group_numbers, outside_commonest, unseen

# The audit's probes hold their vectors in memory, so they get no more than this many.
_MOST_PROBED = 100_000
_MOST_EVALUATED = 10_000
_MOST_FOR_MLP = 20_000


class Audits(BaseModel):
    """What probes read of one question's property, before and after erasure.

    Attributes:
        probe: Their accuracy on the evaluation data.
        audited: How many held-out units lie outside the commonest class.
        copies: How many held-out tokens were left out as copies.
        audit: That of the plain eraser.
        held: That of the held eraser.
    """

    probe: ProbeAccuracy | None = None
    audited: int = 0
    copies: int = 0
    audit: Audit | None = None
    held: Audit | None = None


def audited(question: Question, folder: Folder, settings: StudySettings, others: Mapping[str, Sample]) -> Audits:
    """The stored audits, after making them if they are missing. They also say what erasure does to `others`."""
    if question.fit is None and not question.eraser.rank:
        return Audits()

    def work() -> bytes:
        with folder.timed("audit"):
            return _audits(question, settings, others).model_dump_json().encode()

    return folder.step(f"{question.key}-audit.json", work, Audits.model_validate_json)


def _audits(question: Question, settings: StudySettings, others: Mapping[str, Sample]) -> Audits:
    data, sample, eraser, fit = question.data, question.sample, question.eraser, question.fit
    adjustment = question.adjustment
    rows = partial(data.rows, site=question.site, concept=sample.concept)
    heldout = unseen(sample.heldout, sample.train)
    auditing = settings.audit and len(heldout)
    if auditing or not question.rounds:
        probes = LinearProbes(eraser, rows(sample.train.first(_MOST_PROBED)))
    if fit and fit.rounds:
        probe = ProbeAccuracy(majority=fit.majority, before=fit.rounds[0].accuracy, after=fit.rounds[-1].accuracy)
    else:
        probe = _on_dev(probes, rows(sample.dev))
    counted = outside_commonest(adjustment.known(heldout))
    audits = Audits(probe=probe, audited=counted, copies=len(sample.heldout) - len(heldout))
    if not auditing:
        return audits

    dev = unseen(sample.dev.first(_MOST_EVALUATED), sample.train)
    audits.audit = _audit(probes, rows, heldout, dev)
    if adjustment.eraser and counted:
        adjusted = LinearProbes(adjustment.eraser, adjustment.with_covariates(adjustment.train.first(_MOST_PROBED)))
        audits.held = _audit(adjusted, adjustment.with_covariates, adjustment.known(heldout), adjustment.known(dev))
    if settings.audit_mlp:
        train = rows(sample.train.first(_MOST_FOR_MLP)).gathered(first_only=True)
        mlp = partial(mlp_check, probes.problem, eraser, train, rows(heldout).gathered(), global_seed())
        checked = data.ranks.from_first(lambda: mlp().model_dump_json().encode())
        audits.audit.mlp = ProbeCheck.model_validate_json(checked)
    for name, other in others.items():
        seen, aside = (rows(each, concept=other.concept) for each in (other.train.first(_MOST_PROBED), other.heldout))
        audits.audit.other_properties[name] = LinearProbes(eraser, seen).check(aside.gathered())
    return audits


def _audit(probes: LinearProbes, rows: Callable[[Split], Rows], heldout: Split, dev: Split) -> Audit:
    evaluation = None
    if outside_commonest(dev) >= LEAST_AUDITED:
        # All of a file's sentences, in its own order, could fall into the folds by their label.
        groups = shuffled(len(dev.sentences), 0)[group_numbers(dev)]
        evaluation = AuditRows(rows(dev).gathered(), torch.from_numpy(groups))
    return audit_with(probes, AuditRows(rows(heldout).gathered(), torch.from_numpy(group_numbers(heldout))), evaluation)


def _on_dev(probes: LinearProbes, dev: Rows) -> ProbeAccuracy:
    problem = probes.problem
    before = problem.figure_on(probes.before.probe, dev)
    after = problem.figure_on(probes.after.probe, dev.map(probes.eraser))
    return ProbeAccuracy(majority=problem.baseline(dev), before=before, after=after, measure=problem.measure)


def other_properties(sample: Sample) -> dict[str, Sample]:
    """The same tokens under each further property of words that can be probed on them."""
    sentences = [] if sample.train.pooled else [*sample.train.sentences, *sample.dev.sentences]
    sample, others = replace(sample, heldout=unseen(sample.heldout, sample.train)), {}
    for name in dict.fromkeys(name for sentence in sentences for name in sentence.others):
        columns = [sentence.others.get(name) for sentence in sentences]
        if any(isinstance(column, str) for column in columns):
            continue
        concept = Classes(tuple(sorted(values_in(columns))))
        other = sample.relabelled(partial(_other_labels, name=name, concept=concept), concept)
        if len(other.heldout) and len(set(other.train.tokens.labels.tolist())) > 1:
            others[name] = other
    return others


def _other_labels(split: Split, name: str, concept: Classes) -> np.ndarray:
    return concept.encode(column_values(split, name))
