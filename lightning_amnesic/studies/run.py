"""`amnesic run`: the whole protocol for one property at one site."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_amnesic.errors import require
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.user_callbacks import check_monitors
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stored.results import Note, RunResult
from lightning_amnesic.studies import predictions
from lightning_amnesic.studies.auditing import other_properties
from lightning_amnesic.studies.conditions import CONTROLS
from lightning_amnesic.studies.conditions.selectivity import FINE_TUNED
from lightning_amnesic.studies.evaluation import curves
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.kind import ErasingStudy
from lightning_amnesic.studies.pairs import moved_most
from lightning_amnesic.studies.questions import MAIN, Question
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import Sample


class RunStudy(ErasingStudy):
    result_type, predicted = RunResult, ("amnesic",)

    def sites(self) -> list[Site]:
        plan, hparams = self.plan, self.plan.module.hparams
        corpus = plan.read(others=plan.settings.audit_others)
        controls = plan.settings.controls_for(corpus.cross_fitted or plan.datamodule.has_few_answers(plan.backbone))
        if heads := [each.name for name in controls for each in CONTROLS[name] if each in FINE_TUNED]:
            require(hparams["head"] != "none", "Selectivity needs a head. Use --model.head mix, or drop that control.")
            check_monitors(plan.trainers.arguments(), heads)
        require(not hparams["withhold_label"], "`run` fine-tunes both with and without the label. Drop withhold_label.")
        return [plan.module.site]

    def fitted(self, training: Training, sites: Sequence[Site]) -> list[Question]:
        (site,), data = sites, training.data
        if self.plan.callback.saved is not None:
            message = "The eraser was loaded, so the tokens that it is audited and scored on may have helped to fit it."
            self.notes.append(Note(code="loaded-eraser", message=message))
        return [Question.fitted(training, MAIN, data.request.property, site, data.sample(site))]

    def other_properties(self, question: Question) -> Mapping[str, Sample]:
        if not self.plan.settings.audit_others:
            return {}
        if not (others := other_properties(question.sample)):
            message = "The data has no other word-level property to audit."
            self.notes.append(Note(code="no-other-properties", message=message))
        return others

    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        (conclusion,), data, settings = conclusions, training.data, self.plan.settings
        question, scored = conclusion.question, conclusion.scored
        by_round = {}
        if question.rounds and settings.curve_tokens:
            by_round = curves(data, training.folder, training.trainers, question.site, scored, settings.curve_tokens)
        return dict(conclusion.finding) | {
            "curves": by_round,
            "by_label": predictions.by_label(data, scored),
            "examples": predictions.examples(data, scored, settings.examples, global_seed()),
            "generations": predictions.generations(question, settings.examples, global_seed()),
            "pairs": moved_most(conclusion, settings.examples),
            "confusion": predictions.confusion(data.task, question.sample, scored),
        }
