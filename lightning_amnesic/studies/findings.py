"""From a fitted eraser to a finding: its controls, its scores, its audit and its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from lightning_amnesic.erasure import audit, controls
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit, majority
from lightning_amnesic.erasure.rows import Rows
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.evaluation import ConditionsModule
from lightning_amnesic.modules.sampling import Sample
from lightning_amnesic.progress import bar
from lightning_amnesic.results import Audit, Finding, ProbeAccuracy, ProbeCheck, Site
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import RANDOM_CONTROLS, StudySettings
from lightning_amnesic.studies.statistics import Bootstrap
from lightning_amnesic.studies.verdict import Sizes, judge

Erasers = Mapping[Site, Eraser]
Scores = dict[str, np.ndarray]

# The audit's probes hold their vectors in memory, so they get no more than this many.
_MOST_PROBED = 100_000
_MOST_FOR_MLP = 20_000
_PAIRS = [
    *((name, "amnesic") for name in ("vanilla", *RANDOM_CONTROLS, "control_task")),
    ("mnestic", "mnestic_rand"),
    ("scrubbed_rand", "scrubbed"),
    ("selectivity", "selectivity_withheld"),
]


def control_seeds(settings: StudySettings) -> list[int]:
    return [(1000 * global_seed() + i) % 2**32 for i in range(settings.control_seeds)]


@dataclass
class Question:
    """One property erased at one site. `key` names its files, and `name` stands for it in the verdict.

    `fitted_on` counts the eraser's vectors, if they were fewer than the sample's.
    `conditions` holds each condition's erasers, once for each seed, and `sums` their [seeds, sentences, 3] scores.
    """

    key: str
    name: str
    site: Site
    sample: Sample
    eraser: Eraser
    fit: Fit
    fitted_on: int | None = None
    conditions: dict[str, list[Erasers]] = field(default_factory=dict)
    sums: Scores = field(default_factory=dict)
    by_label: Scores = field(default_factory=dict)

    def rows(self, session: Session, split: Any) -> Rows:
        return session.data.rows(split, self.site, len(self.sample.classes))

    def covariance(self, session: Session) -> torch.Tensor:
        # Labels have no part in it, so every question at a site shares the whole training sample's.
        whole = session.data.sample(self.site)
        return session.data.rows(whole.train, self.site, len(whole.classes)).moments.covariance

    def add_controls(self, session: Session, settings: StudySettings) -> None:
        self.conditions["amnesic"] = [{self.site: self.eraser}]
        for name in RANDOM_CONTROLS:
            if name in settings.controls:
                drawn = [self._control(session, name, seed) for seed in control_seeds(settings)]
                self.conditions[name] = [{self.site: eraser} for eraser in drawn]

    def _control(self, session: Session, name: str, seed: int) -> Eraser:
        if name != "matched":
            return (controls.rand if name == "rand" else controls.dropout)(self.eraser, seed)
        # An eigenvector's sign is arbitrary, so ranks that each drew their own could disagree.
        covariance = self.covariance(session)
        return Eraser.from_bytes(
            session.data.ranks.from_first(lambda: controls.matched(self.eraser, covariance, seed).to_bytes())
        )


def evaluate(session: Session, questions: Sequence[Question], step: str = "conditions") -> Scores:
    """Score every condition that is not scored yet in one Trainer run, beside one unerased pass."""
    todo = [(q, name, seeds) for q in questions for name, seeds in q.conditions.items() if name not in q.sums]
    flat = {f"{q.key}/{name}/{i}": erasers for q, name, seeds in todo for i, erasers in enumerate(seeds)}

    def work() -> Scores:
        data, module = session.data, ConditionsModule(session.module.backbone, flat)
        live = any(site != "head" for erasers in flat.values() for site in erasers)
        with session.timed("evaluation"):
            session.test("Evaluating", module, data.batches(data.scored(data.sample(questions[0].site).dev), live))
        return module.scores

    scores, start = session.folder.arrays(step, work), 1
    for question in questions:
        question.sums.setdefault("vanilla", scores["by_sentence"][:1])
        question.by_label.setdefault("vanilla", scores["by_label"][0])
    for question, name, seeds in todo:
        question.sums[name] = scores["by_sentence"][start : start + len(seeds)]
        question.by_label[name] = scores["by_label"][start : start + len(seeds)].mean(0)
        start += len(seeds)
    return scores


class _Probed(BaseModel):
    probe: ProbeAccuracy
    audit: Audit | None = None


def _probe(session: Session, question: Question, settings: StudySettings, others: Mapping[str, Sample]) -> _Probed:
    sample, eraser, fit = question.sample, question.eraser, question.fit
    probes = None
    if settings.audit or not fit.rounds:
        probes = audit.LinearProbes(eraser, question.rows(session, sample.train.first(_MOST_PROBED)))
    if fit.rounds:
        accuracy = ProbeAccuracy(majority=fit.majority, before=fit.rounds[0].accuracy, after=fit.rounds[-1].accuracy)
    else:
        assert probes is not None
        dev = question.rows(session, sample.dev)
        before, after = probes.before.accuracy(dev), probes.after.accuracy(dev.map(eraser))
        accuracy = ProbeAccuracy(majority=majority(dev), before=before, after=after)
    if not settings.audit or probes is None:
        return _Probed(probe=accuracy)

    heldout = question.rows(session, sample.heldout).gathered()
    found = audit.audit(probes, heldout, torch.from_numpy(sample.heldout.tokens.sentences))
    if settings.audit_mlp:
        train = question.rows(session, sample.train.first(_MOST_FOR_MLP)).gathered(first_only=True)

        def mlp() -> bytes:
            return (
                audit.mlp_check(eraser, train, heldout, len(sample.classes), global_seed()).model_dump_json().encode()
            )

        found.mlp = ProbeCheck.model_validate_json(session.data.ranks.from_first(mlp))
    for name, other in others.items():
        seen, unseen = (
            session.data.rows(split, question.site, len(other.classes))
            for split in (other.train.first(_MOST_PROBED), other.heldout)
        )
        found.other_properties[name] = audit.LinearProbes(eraser, seen).check(unseen.gathered())
    return _Probed(probe=accuracy, audit=found)


def conclude(
    session: Session,
    questions: Sequence[Question],
    settings: StudySettings,
    sizes: np.ndarray,
    others: Mapping[str, Sample] | None = None,
) -> list[Finding]:
    """Audit each scored question and judge it. `sizes` counts the tokens of each evaluation sentence."""
    findings = []
    with bar("Auditing", len(questions), "eraser", session.data.progress) as progress:
        for question in questions:
            findings.append(_finding(session, question, settings, sizes, others or {}))
            progress.update()
    return findings


def _finding(
    session: Session, question: Question, settings: StudySettings, sizes: np.ndarray, others: Mapping[str, Sample]
) -> Finding:
    def probe() -> bytes:
        with session.timed("audit"):
            return _probe(session, question, settings, others).model_dump_json().encode()

    probed = session.folder.step(f"{question.key}-audit.json", probe, _Probed.model_validate_json)
    bootstrap = Bootstrap(question.sums, sizes, settings.resamples, global_seed())
    conditions = {name: bootstrap.condition(name) for name in question.sums}
    covariance = question.covariance(session)
    for name, seeds in question.conditions.items():
        conditions[name].directions = sum(eraser.rank for eraser in seeds[0].values())
        if list(seeds[0]) == [question.site]:
            removed = [erasers[question.site].variance_removed(covariance) for erasers in seeds]
            conditions[name].variance_removed = float(np.mean(removed))
    effects = {first: bootstrap.effect(first, second) for first, second in _PAIRS if {first, second} <= set(conditions)}

    fit, eraser = question.fit, question.eraser
    if not fit.erasure.complete:
        message = f"INLP stopped ({fit.erasure.stopped}) with its probe above the majority on {question.name}."
        session.note("erasure-incomplete", f"{message} Erasure is incomplete.")
    if unconverged := sum(not each.converged for each in fit.rounds):
        session.note("probe-unconverged", f"{unconverged} of INLP's probes met their step limit.", unconverged)
    if "matched" in conditions:
        wanted, got = (conditions[name].variance_removed or 0 for name in ("amnesic", "matched"))
        if abs(got - wanted) > 0.02 * wanted:
            message = f"The matched control removes {got:.1%} of the variance, and the eraser {wanted:.1%}."
            session.note("control-unmatched", f"{message} No random subspace of that rank comes closer.")
    counts = np.bincount(question.sample.heldout.tokens.labels)
    sizes_seen = Sizes(
        len(sizes), int(counts.sum() - counts.max()), question.fitted_on or len(question.sample.train), eraser.width
    )
    draws = {name: condition.seed_accuracies or [] for name, condition in conditions.items()}
    return Finding(
        layer=question.site,
        classes=question.sample.classes_seen,
        directions=eraser.rank,
        probe=probed.probe,
        erasure=fit.erasure,
        conditions=conditions,
        effects=effects,
        audit=probed.audit,
        verdict=judge(question.name, probed.audit, effects, sizes_seen, draws),
    )
