"""From a question's scores and its audit to a finding."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.stats.verdict import judge, more_draws_may_decide, swap_shows_use
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import Evidence, Finding, Holding, Note, Sizes, Study
from lightning_amnesic.stored.sums import FILE, Sums, to_bytes
from lightning_amnesic.studies.associations import (
    associations,
    constant_prediction,
    is_copying,
    warnings_of,
    what_to_hold,
)
from lightning_amnesic.studies.auditing import Audits, audited
from lightning_amnesic.studies.conditions.controls import MATCHED_MOVE, control_arms, held_arms
from lightning_amnesic.studies.conditions.swap import SWAP, swap_arms, swaps_unasked
from lightning_amnesic.studies.estimates import Estimates
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.positions import warnings
from lightning_amnesic.studies.questions import Arm, Question, main_arms
from lightning_amnesic.studies.scoring import ArmScores, Scorer
from lightning_amnesic.studies.settings import StudySettings
from lightning_amnesic.tasks.units import labelled_units


class Answer(NamedTuple):
    """A finding, the scores behind it, and what a reader should know of them."""

    finding: Finding
    scores: ArmScores
    notes: list[Note]
    sums: Sums


def drawn_arms(question: Question, data: StudyData, settings: StudySettings, draws: int) -> list[Arm]:
    """The controls, held erasure and the swap, which need no training and so can be drawn again."""
    if not question.reached:
        return []
    names, arms = set(settings.controls), control_arms(question, settings.controls, draws)
    # Off its own vectors an eraser may move them far more than a random subspace can.
    as_in_paper = data.all_labelled and not data.task.request.is_narrow()
    if question.movement and not as_in_paper and any(arm.role == "control" for arm in arms):
        arms += control_arms(question, {MATCHED_MOVE} - names, draws)
        names.add(MATCHED_MOVE)
    swapping = SWAP in settings.interventions or swaps_unasked(data)
    return arms + held_arms(question, names, draws) + (swap_arms(question, data, draws) if swapping else [])


def answer(
    question: Question, arms: Sequence[Arm], scores: ArmScores, probed: Audits, scorer: Scorer, settings: StudySettings
) -> Answer:
    """Judge a question. Where only the controls' scatter leaves it open, they are drawn and scored again."""
    (finding, sums), notes = _finding(question, arms, scores, probed, scorer.data, settings.resamples), []
    few, many = settings.control_seeds, settings.max_control_seeds
    needed = 1 < few < many and more_draws_may_decide(finding)
    # Ranks that rounded differently must not part ways here.
    if scorer.data.ranks.from_first(lambda: b"1" if needed else b""):
        arms = list({arm.name: arm for arm in (*arms, *drawn_arms(question, scorer.data, settings, many))}.values())
        scores = scorer({question.key: arms})[question.key]
        finding, sums = _finding(question, arms, scores, probed, scorer.data, settings.resamples)
        message = f"{few} draws of each random control could not decide on {question.name}, so {many} were made."
        notes.append(Note(code="more-draws", message=message))
    shown = {name: scores[name] for name in finding.conditions}
    notes = [*(note for arm in arms for note in arm.notes), *notes, *_shortfalls(question)]
    return Answer(finding, shown, notes, sums)


def answers(questions: Sequence[Question], scorer: Scorer, settings: StudySettings) -> list[Answer]:
    """Score, audit and judge several questions, each beside its own controls."""
    arms = {q.key: [*main_arms(q), *drawn_arms(q, scorer.data, settings, settings.control_seeds)] for q in questions}
    scores, found = scorer(arms), []
    with Step("Auditing", len(questions), scorer.data.progress) as progress:
        for question in questions:
            probed = audited(question, scorer.data, scorer.folder, settings)
            found.append(answer(question, arms[question.key], scores[question.key], probed, scorer, settings))
            progress.update()
    return found


def record_of(
    plan: Plan,
    folder: Folder,
    questions: Sequence[Question],
    found: Sequence[Answer],
    keys: Iterable[str],
    notes: Sequence[Note] = (),
) -> Study:
    """The fields that every result has, with what a reader of its verdicts should know. It stores the sums."""
    data, (finding, scores, *_) = plan.datamodule.bound, found[0]
    folder.write(FILE, to_bytes([{key: each.sums for key, each in zip(keys, found, strict=True)}]))
    measured = associations(data, vanilla := scores["vanilla"][0])
    advice = [*data.corpus.advice, *what_to_hold(data, vanilla)]
    notes = [*notes, *advice, *warnings_of(data, finding, measured), *_notes(questions, found)]
    return plan.record(data, questions[0].site, folder.seconds, notes).model_copy(update={"associations": measured})


def _notes(questions: Sequence[Question], found: Sequence[Answer]) -> list[Note]:
    notes = [*(note for each in found for note in each.notes), *warnings(questions)]
    # Each of a map's positions would repeat what is true of an eraser, and each layer what is true of a position.
    if any(question.edit_at for question in questions) or any(note.code == "swap-unlabelled" for note in notes):
        notes = list({note.message: note for note in notes}.values())
    unchecked = sum(
        finding.verdict.outcome == "used"
        and not question.minimal
        and not swap_shows_use(finding)
        and not finding.holding
        and all(condition.role != "least change" for condition in finding.conditions.values())
        for question, (finding, *_) in zip(questions, found, strict=True)
    )
    message = (
        "This eraser may also remove directions that the property does not need, and they alone can give the verdict "
        '"used". Add leace to --controls to check.'
    )
    return notes + ([Note(code="side-effects-unchecked", message=message, count=unchecked)] if unchecked else [])


def _finding(
    question: Question, arms: Sequence[Arm], scores: ArmScores, probed: Audits, data: StudyData, resamples: int
) -> tuple[Finding, Sums]:
    task, hold, units = data.task, question.hold, data.units
    figures, sums = Estimates(question, arms, scores, data, resamples)()
    by, groups = figures.pop("by", None), len(np.unique(sums.units))
    has_groups = data.corpus.dev[0].group is not None
    evidence = Evidence(
        erased=question.name,
        layer=question.site,
        classes=question.sample.classes_seen,
        directions=question.eraser.rank,
        probe=probed.probe,
        erasure=question.fit.erasure,
        **figures,
        audit=probed.audit,
        edit_at=question.edit_at,
        reached=None if question.reached == 1 else question.reached,
        movement=question.movement,
        sizes=Sizes(
            sentences=groups,
            audited=probed.audited,
            fitted=len(np.unique(labelled_units(hold.train if hold.names else question.fitted_on, by_group=False))),
            width=question.eraser.width,
            copies=probed.copies,
            grouped=has_groups and groups < len(sums.units),
            repeated=(not has_groups and groups < len(sums.units)) or None,
            capped=data.drawn.capped or None,
            lack_held=(bool(hold.names) and len(hold.train) < len(question.sample.train)) or None,
        ),
        holding=Holding(names=hold.names, free=hold.regression.directions.free, audit=probed.held)
        if hold.names
        else None,
        few_answers=data.answers is not None or None,
        competence=task.competence(units, np.asarray(scores["vanilla"][0].predictions)),
        constant_prediction=constant_prediction(data, scores["vanilla"][0]),
        copying=is_copying(data, figures["conditions"]["vanilla"]["accuracy"]) or None,
    )
    return Finding(**dict(evidence), verdict=judge(evidence), by=by), sums


def _shortfalls(question: Question) -> Iterator[Note]:
    fit = question.fit
    if not fit.erasure.complete:
        message = (
            f"INLP stopped ({fit.erasure.stopped}) with its probe above the constant predictor on {question.name}."
        )
        yield Note(code="erasure-incomplete", message=f"{message} Erasure is incomplete.")
    if count := sum(not each.converged for each in fit.rounds):
        yield Note(code="probe-unconverged", message=f"{count} of INLP's probes met their step limit.", count=count)
    if not question.eraser.is_projection:
        message = f"The eraser of {question.name} is not a projection, and the random controls are."
        yield Note(code="not-a-projection", message=f"{message} They may change the vectors more, or less.")
