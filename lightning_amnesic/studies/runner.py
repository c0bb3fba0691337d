"""The one runner. The command line and the Python API both make a `Plan`, and hand it to `execute`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from pytorch_lightning import seed_everything

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.lightning.trainers import quiet_lightning
from lightning_amnesic.models.sites import Site
from lightning_amnesic.reporting import write_report
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.stats.verdict import more_placebos_may_decide
from lightning_amnesic.stored import sums
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import Note, Result, findings_of, parse_result
from lightning_amnesic.studies import generations
from lightning_amnesic.studies.associations import associations
from lightning_amnesic.studies.auditing import audited
from lightning_amnesic.studies.evaluation import Evaluator
from lightning_amnesic.studies.findings import Conclusion, conclude
from lightning_amnesic.studies.kind import Protocols, StudyKind
from lightning_amnesic.studies.labels import LabelsStudy
from lightning_amnesic.studies.layers import LayersStudy
from lightning_amnesic.studies.notes import notes_on
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.protocol import Protocol
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.record import record_of
from lightning_amnesic.studies.run import RunStudy
from lightning_amnesic.studies.scan import ScanStudy
from lightning_amnesic.studies.seeds import run_seeds
from lightning_amnesic.studies.stages import bound_data, claimed_folder, logged, publish, show, warn_of_notes
from lightning_amnesic.studies.trainer_commands import run_trainer_command
from lightning_amnesic.studies.training import Training

log = logging.getLogger(__name__)

_FEW_PLACEBOS, _FEW_LOGITS = 4, 2**27
# A corrected interval reaches far into the placebos' tail, where Student's t would widen it much for few draws.
_MANY_SHUFFLES = 200

STUDIES: dict[str, type[StudyKind]] = {"run": RunStudy, "labels": LabelsStudy, "layers": LayersStudy, "scan": ScanStudy}


def execute(plan: Plan) -> Any:
    """Carry out a plan. It gives a study's result, or the metrics of `fit`, `validate`, `test` or `predict`."""
    with quiet_lightning():
        if plan.seeds:
            return run_seeds(plan, execute)
        seed_everything(plan.seed, verbose=False)
        return run_study(plan) if plan.command in STUDIES else run_trainer_command(plan)


def run_study(plan: Plan) -> Result:
    """Each step keeps its outcome in the folder, so a repeated command starts at the first that is missing."""
    study, settings = STUDIES[plan.command](plan), plan.settings
    sites = study.sites()
    data = bound_data(plan, sites)
    protocol_at = study.protocols(sites)

    with claimed_folder(plan, data, sites) as folder:
        result = _stored_result(folder)
        if result is not None and folder.has("steps/done"):
            if data.ranks.first:
                log.info("%s already holds this study, so it is only shown again.", folder.path)
                if not all(any(folder.path.glob(f"figures/*.{kind}")) for kind in settings.figures):
                    write_report(result, folder.path, settings.figures)
            show(plan, result, folder)
            return result

        with logged(plan, folder) as trainers:
            if result is None:
                folder.write("protocol.txt", _described(protocol_at))
                obstacles = {each.obstacle for by_site in protocol_at.values() for each in by_site.values()}
                for obstacle in sorted(filter(None, obstacles)) if data.ranks.first else ():
                    log.warning("The figures will be measured, but no use can be shown or ruled out. %s", obstacle)
                training = Training(plan.module, plan.datamodule, plan.callback, folder, trainers, data)
                conclusions = list[Conclusion]()
                for each, protocol in study.measured(protocol_at, training).items():
                    own = replace(training, data=each)
                    questions = study.questions(own, protocol)
                    conclusions += _conclusions(study, questions, protocol, study.evaluator(own, sites))
                notes = (note for by_site in protocol_at.values() for each in by_site.values() for note in each.notes)
                of_positions = (note for position in protocol_at for note in position.notes if note not in data.notes)
                left_out = list({note.message: note for note in (*of_positions, *notes)}.values())
                result = _result(study, conclusions, training, left_out)
            warn_of_notes(result, data)
            if data.ranks.first:
                result.save(folder.path / "results.json")
            publish(plan, result, folder, trainers)
            folder.write("steps/done", "")
        return result


def _conclusions(
    study: StudyKind, questions: Sequence[Question], protocol: Mapping[Site, Protocol], evaluator: Evaluator
) -> list[Conclusion]:
    """Score all the questions' conditions in one pass, and then audit and judge each question."""
    settings, data, conclusions = study.plan.settings, evaluator.data, []
    most, drawn = max(settings.max_control_seeds, _FEW_PLACEBOS), {}
    # From a patch's own scores, or from cached vectors with few logits, a placebo costs next to nothing.
    cheap = evaluator.cached and len(data.scored.dev) * data.backbone.readout.size <= _FEW_LOGITS
    first = {x: most if cheap or own.deciding.condition == "patch" else _FEW_PLACEBOS for x, own in protocol.items()}
    corrected_patches = (x for x, own in protocol.items() if own.deciding.condition == "patch" and own.deciding.tests)
    first |= dict.fromkeys(corrected_patches, max(most, _MANY_SHUFFLES))
    for question in questions:
        own = protocol[question.site]
        drawn[question.key] = own.draw(question, settings.control_seeds)
        with evaluator.folder.timed("placebo"):
            drawn[question.key] |= own.placebos(question, first[question.site])
    scored = evaluator(drawn)
    with Step("Auditing", len(questions), data.progress) as progress:
        for question in questions:
            own, scores = protocol[question.site], scored[question.key]
            audits = audited(question, evaluator.folder, settings, study.other_properties(question))
            conclusion = conclude(question, scores, audits, own.deciding, settings.resamples)
            may_decide = partial(more_placebos_may_decide, conclusion.finding)
            if first[question.site] < most and not own.obstacle and data.ranks.first_says(may_decide):
                scores |= evaluator({question.key: own.placebos(question, most)})[question.key]
                conclusion = conclude(question, scores, audits, own.deciding, settings.resamples)
            # The other folds' sums would fill the memory of a long scan.
            conclusions.append(conclusion._replace(question=replace(question, other_folds=())))
            progress.update()
    return conclusions


def _result(
    study: StudyKind, conclusions: Sequence[Conclusion], training: Training, left_out: Sequence[Note]
) -> Result:
    """It also stores the scores, for pooling and pairing."""
    data, first = training.data, conclusions[0]
    fields, measured = study.fields(conclusions, training), associations(first.question.data, first.baseline)
    notes = [*left_out, *study.notes, *notes_on(conclusions, measured)]
    record = record_of(study.plan, data, first.question.site, training.folder.seconds, notes)
    result = study.result_type.model_validate({**dict(record), "associations": measured, **fields})
    by_finding = zip(findings_of(result), conclusions, strict=True)
    replies = [{**generations.replies_of(each.scored), **study.replies} for each in conclusions]
    if any(replies) and getattr(study.plan.settings, "examples", True):
        lines = map(generations.lines, (each.question for each in conclusions), replies)
        training.folder.write("generations.jsonl", "".join(chain(*lines)))
    training.folder.write(sums.FILE, sums.to_bytes([{key: each.scores.to_stored() for key, each in by_finding}]))
    return result


def _described(protocols: Protocols) -> str:
    """Each protocol once, under its property, its position and the sites that share it."""
    sections = []
    for data, by_site in protocols.items():
        asked = f"For {data.request.property}, with --data.edit_at {data.request.edit_at}"
        for text in dict.fromkeys(map(str, by_site.values())):
            sites = ", ".join(site.in_words for site, protocol in by_site.items() if str(protocol) == text)
            sections.append(f"{asked}, at {sites}:\n{text}\n")
    return "\n".join(sections)


def _stored_result(folder: Folder) -> Result | None:
    stored = folder.read("results.json")
    try:
        return parse_result(stored, folder.path / "results.json") if stored else None
    except AmnesicError as error:
        raise AmnesicError(f"{error} To rebuild it from the finished steps, delete that file.") from error
