"""`amnesic run`: the whole protocol for one property at one site."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from lightning_amnesic.errors import require
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.lightning.user_callbacks import check_monitors
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import Note, RunResult
from lightning_amnesic.studies import predictions
from lightning_amnesic.studies.auditing import audited, other_properties
from lightning_amnesic.studies.conditions.refitted import run_arms
from lightning_amnesic.studies.conditions.selectivity import HEADS
from lightning_amnesic.studies.findings import answer, drawn_arms, record_of
from lightning_amnesic.studies.generations import generations
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.positions import placed
from lightning_amnesic.studies.preparation import Finished, conduct
from lightning_amnesic.studies.questions import main_arms
from lightning_amnesic.studies.scoring import Scorer
from lightning_amnesic.studies.settings import RunSettings
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import Sample


def run(plan: Plan, settings: RunSettings) -> Finished[RunResult]:
    hparams = plan.module.hparams
    if heads := [head for name in settings.controls for head in HEADS.get(name, ())]:
        require(hparams["head"] != "none", "Selectivity needs a head. Use --model.head mix, or drop that control.")
        check_monitors(plan.trainers.arguments(), heads)
    require(not hparams["withhold_label"], "`run` fine-tunes both with and without the label. Drop withhold_label.")
    plan.read(others=settings.audit_others)
    return conduct(plan, [plan.module.site], settings, partial(_run, plan, settings))


def _run(plan: Plan, settings: RunSettings, data: StudyData, folder: Folder, trainers: Trainers) -> RunResult:
    site, draws = plan.module.site, settings.control_seeds
    with folder.timed("encoding"):
        data.encode([site])

    training = Training(plan.module, plan.datamodule, plan.callback, folder, trainers)
    (question,) = placed([training.only_question(site)], data)
    # Items to evaluate on may have columns that the corpus to fit on lacks.
    untrained = [name for name in settings.controls if name in HEADS and data.apart and not len(data.scored.heldout)]
    trained = [name for name in (*settings.controls, *settings.interventions) if name not in untrained]
    arms = [
        *main_arms(question),
        *drawn_arms(question, data, settings, draws),
        *run_arms(question, trained, draws, training),
    ]

    scorer = Scorer(data, folder, trainers, cached=site == "head", predicted=predictions.COMPARED)
    scores = scorer({question.key: arms})[question.key]
    curves = scorer.curves(site, arms, settings.curve_tokens) if question.fit.rounds and settings.curve_tokens else {}

    others = other_properties(question.sample) if settings.audit_others else {}
    with Step("Auditing", 1, data.progress):
        probed = audited(question, data, folder, settings, others)

    found = answer(question, arms, scores, probed, scorer, settings)

    notes = list(_caveats(plan.callback.saved is not None, settings, others, untrained))
    return RunResult(
        **dict(found.finding),
        **dict(record_of(plan, folder, [question], [found], [""], notes)),
        curves=curves,
        by_label=predictions.by_label(data, found.scores),
        examples=predictions.examples(data, found.scores, settings.examples, global_seed()),
        generations=generations(data, question, settings.examples, global_seed()),
        confusion=predictions.confusion(data.task, question.sample, found.scores),
    )


def _caveats(
    loaded: bool, settings: RunSettings, others: Mapping[str, Sample], untrained: Sequence[str]
) -> Iterator[Note]:
    if untrained:
        message = (
            f"The training data has no positions or foils to fine-tune on, so {' and '.join(untrained)} was left out."
        )
        yield Note(code="no-selectivity", message=message)
    if loaded:
        message = "The eraser was loaded, so the audit's tokens may have helped to fit it."
        yield Note(code="loaded-eraser", message=message)
    if settings.audit_others and not others:
        yield Note(code="no-other-properties", message="The data has no other word-level property to audit.")
