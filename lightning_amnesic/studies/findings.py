"""From a question's scores and its audit to a finding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.grouping import group_numbers, labelled_units
from lightning_amnesic.modules.metrics import sentence_sizes
from lightning_amnesic.modules.study_data import StudyData
from lightning_amnesic.progress import Step
from lightning_amnesic.results import Evidence, Finding, Holding, Note, Sizes, Study
from lightning_amnesic.studies.auditing import Probed, audited
from lightning_amnesic.studies.controls import MATCHED_MOVE, control_arms, held_arms
from lightning_amnesic.studies.folder import Folder
from lightning_amnesic.studies.placing import warnings
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.questions import Arm, Question, main_arms
from lightning_amnesic.studies.scoring import ArmScores, Scorer
from lightning_amnesic.studies.settings import StudySettings
from lightning_amnesic.studies.shifts import Shifts, clearest, main_edit
from lightning_amnesic.studies.statistics import Bootstrap
from lightning_amnesic.studies.subgroups import subgroups, unit_hashes, with_values
from lightning_amnesic.studies.sums import FILE, Arrays, Sums, to_bytes
from lightning_amnesic.studies.swapping import SWAP, swap_arms, swaps_unasked
from lightning_amnesic.studies.unerased import associations, is_copying, warnings_of
from lightning_amnesic.studies.verdict import judge, more_draws_may_decide, swap_shows_use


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
    question: Question, arms: Sequence[Arm], scores: ArmScores, probed: Probed, scorer: Scorer, settings: StudySettings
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
    measured = associations(data, scores["vanilla"][0])
    notes = [*notes, *data.corpus.advice, *warnings_of(data, finding, measured), *_notes(questions, found)]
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
    question: Question, arms: Sequence[Arm], scores: ArmScores, probed: Probed, data: StudyData, resamples: int
) -> tuple[Finding, Sums]:
    task, hold, units = data.task, question.hold, data.units
    exhaustive = [arm.name for arm in arms if arm.exhaustive]
    refits = {arm.refits: arm.name for arm in arms if arm.refits}
    groups = group_numbers(units)[np.unique(units.tokens.sentences, return_index=True)[1]]
    sizes, seed = sentence_sizes(units), global_seed()

    def bootstrap_of(rows: np.ndarray | slice) -> Bootstrap:
        own = {
            name: [{k: x[rows] for k, x in draw.by_sentence.items()} for draw in each] for name, each in scores.items()
        }
        return Bootstrap(
            own, task.measures, sizes[rows], resamples, seed, task.derived, exhaustive, refits, groups[rows]
        )

    bootstrap, effects = bootstrap_of(slice(None)), {arm.name: arm.against for arm in arms if arm.against}
    all_shifts, contrasts = _shifts(question, data, scores, exhaustive, refits)
    contrast, shifts = clearest(all_shifts, contrasts)
    conditions = {
        arm.name: bootstrap.condition(arm.name, **_described(arm, question), **shifts.get(arm.name, {}))
        for arm in arms
        if not arm.refits
    }
    evidence = Evidence(
        erased=question.name,
        layer=question.site,
        classes=question.sample.classes_seen,
        directions=question.eraser.rank,
        probe=probed.probe,
        erasure=question.fit.erasure,
        conditions=conditions,
        effects={first: bootstrap.effect(first, second) for first, second in effects.items()},
        audit=probed.audit,
        edit_at=question.edit_at,
        reached=None if question.reached == 1 else question.reached,
        movement=question.movement,
        sizes=Sizes(
            sentences=len(np.unique(groups)),
            audited=probed.audited,
            fitted=len(np.unique(labelled_units(hold.train if hold.names else question.fitted_on, by_group=False))),
            width=question.eraser.width,
            copies=probed.copies,
            grouped=len(np.unique(groups)) < len(groups),
        ),
        holding=Holding(names=hold.names, free=hold.regression.directions.free, audit=probed.held)
        if hold.names
        else None,
        contrast=contrast,
        few_answers=data.answers is not None or None,
        competence=task.competence(units, np.asarray(scores["vanilla"][0].predictions)),
        copying=is_copying(data, conditions["vanilla"].accuracy) or None,
    )
    hashes = unit_hashes(data.corpus.dev)[np.unique(units.tokens.sentences)]
    sums, by = replace(bootstrap.sums(hashes), shifts=all_shifts, contrasts=contrasts), None
    if data.corpus.by:
        sums = with_values(sums, data, scores)
        by = subgroups(sums, bootstrap_of, effects, resamples, seed)
    return Finding(**dict(evidence), verdict=judge(evidence), by=by), sums


def _shifts(
    question: Question, data: StudyData, scores: ArmScores, exhaustive: Sequence[str], refits: dict[str, str]
) -> tuple[Arrays, dict[str, Any]]:
    if data.answers is None or main_edit(scores) is None:
        return {}, {}
    labels = data.drawn.concept.groups(data.units.tokens.labels)
    if question.label is not None:
        labels = np.where(labels < 0, labels, labels == question.label)
    draws = {name: [draw.log_odds for draw in each] for name, each in scores.items()}
    names, groups = question.sample.concept.group_names, group_numbers(data.units)
    return Shifts(data.answers, draws["vanilla"][0], labels, names, groups).measured(draws, exhaustive, refits)


def _described(arm: Arm, question: Question) -> dict[str, Any]:
    found, erasers = {"role": arm.role, "about": arm.about, **arm.details}, arm.draws[0].erasers
    if erasers:
        found["directions"] = sum(eraser.rank for eraser in erasers.values())
    if list(erasers) == [question.site]:
        found["variance_removed"] = question.variance_removed(arm.draws)
    return found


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
