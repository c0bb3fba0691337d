"""From a scored question to a finding: its audit, its intervals and its verdict."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import BaseModel

from lightning_amnesic.erasure import audit
from lightning_amnesic.erasure.fitting import majority
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.sampling import Sample
from lightning_amnesic.progress import bar
from lightning_amnesic.results import Audit, Finding, ProbeAccuracy, ProbeCheck
from lightning_amnesic.studies.questions import Question, evaluate
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import RANDOM_CONTROLS, StudySettings
from lightning_amnesic.studies.statistics import Bootstrap
from lightning_amnesic.studies.verdict import Sizes, judge, more_draws_may_decide

# The audit's probes hold their vectors in memory, so they get no more than this many.
_MOST_PROBED = 100_000
_MOST_FOR_MLP = 20_000
_PAIRS = [
    *((name, "amnesic") for name in ("vanilla", *RANDOM_CONTROLS, "control_task")),
    ("leace", "vanilla"),
    ("mnestic", "mnestic_rand"),
    ("scrubbed_rand", "scrubbed"),
    ("selectivity", "selectivity_withheld"),
]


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
            finding = _finding(session, question, settings, sizes, others or {})
            if _needs_more_draws(session, question, settings, finding, len(sizes)):
                question.draw_controls(session, settings, settings.max_control_seeds)
                evaluate(session, [question], f"{question.key}-more-draws")
                finding = _finding(session, question, settings, sizes, others or {})
                message = f"{settings.control_seeds} draws of each random control could not decide on {question.name}"
                session.note("more-draws", f"{message}, so {settings.max_control_seeds} were made.")
            _note_shortfalls(session, question, finding)
            findings.append(finding)
            progress.update()
    used = [q for q, finding in zip(questions, findings, strict=True) if finding.verdict.outcome == "used"]
    if unchecked := sum(q.may_overreach and "leace" not in q.conditions for q in used):
        message = "INLP also removes directions that the property does not need, and they alone can give the verdict"
        session.note("side-effects-unchecked", f'{message} "used". Add leace to --controls to check.', unchecked)
    return findings


def _sizes(question: Question, sentences: int) -> Sizes:
    counts = np.bincount(question.sample.heldout.tokens.labels)
    fitted = question.fitted_on or len(question.sample.train)
    return Sizes(sentences, int(counts.sum() - counts.max()), fitted, question.eraser.width)


def _needs_more_draws(
    session: Session, question: Question, settings: StudySettings, finding: Finding, sentences: int
) -> bool:
    allowed = 1 < settings.control_seeds < settings.max_control_seeds
    needed = allowed and more_draws_may_decide(finding.verdict, finding.effects, _sizes(question, sentences))
    # Ranks that rounded differently must not part ways here.
    return bool(session.data.ranks.from_first(lambda: b"1" if needed else b""))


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
    draws = {name: condition.seed_accuracies or [] for name, condition in conditions.items()}
    return Finding(
        layer=question.site,
        classes=question.sample.classes_seen,
        directions=question.eraser.rank,
        probe=probed.probe,
        erasure=question.fit.erasure,
        conditions=conditions,
        effects=effects,
        audit=probed.audit,
        verdict=judge(question.name, probed.audit, effects, _sizes(question, len(sizes)), draws),
    )


def _note_shortfalls(session: Session, question: Question, finding: Finding) -> None:
    fit, conditions = question.fit, finding.conditions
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
