"""`amnesic run`: the whole protocol for one property at one site."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_amnesic.edits.directions import OF_A_NUMBER
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.user_callbacks import check_monitors
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stored.results import Note, RunResult
from lightning_amnesic.studies import generations, predictions
from lightning_amnesic.studies.auditing import other_properties
from lightning_amnesic.studies.conditions import CONTROLS
from lightning_amnesic.studies.conditions.selectivity import FINE_TUNED
from lightning_amnesic.studies.evaluation import curves
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.judging import Judging
from lightning_amnesic.studies.kind import ErasingStudy, Protocols
from lightning_amnesic.studies.pairs import moved_most
from lightning_amnesic.studies.questions import MAIN, Question
from lightning_amnesic.studies.steering import dose_response, swap_directions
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
            require(not plan.settings.judge, "Selectivity cannot be fine-tuned for a judge. Take it out of --controls.")
            check_monitors(plan.trainers.arguments(), heads)
        require(not hparams["withhold_label"], "`run` fine-tunes both with and without the label. Drop withhold_label.")
        return [plan.site]

    def protocols(self, sites: Sequence[Site]) -> Protocols:
        names, toward = self.plan.datamodule.bound.training_concept.names, self.plan.settings.toward
        if toward is not None and toward not in (values := names or OF_A_NUMBER):
            raise unknown("value to steer toward", toward, values)
        return super().protocols(sites)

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
        if ("swap" in scored or data.task.reply_tokens) and question.separable:
            training.folder.write("directions.safetensors", swap_directions(question).to_bytes())
        by_round = {}
        if question.rounds and settings.curve_tokens and not data.task.judge:
            by_round = curves(data, training.folder, training.trainers, question.site, scored, settings.curve_tokens)
        return dict(conclusion.finding) | {
            "curves": by_round,
            "by_label": predictions.by_label(data, scored),
            "examples": predictions.examples(data, scored, settings.examples, global_seed()),
            **(self._of_replies(conclusion, training) if data.task.reply_tokens else {}),
            "pairs": moved_most(conclusion, settings.examples),
            "confusion": predictions.confusion(data.task, question.sample, scored),
        }

    def _of_replies(self, conclusion: Conclusion, training: Training) -> dict[str, Any]:
        settings, doses = self.plan.settings, None
        judging = Judging(training.data, training.folder, training.trainers, cached=False)
        if settings.strengths and conclusion.question.separable:
            doses, steered = dose_response(conclusion, judging, settings)
            self.replies = generations.replies_of(steered)
        elif settings.strengths:
            message = "Nothing was steered, since the property cannot be told from what is held."
            self.notes.append(Note(code="not-steered", message=message))
        elif settings.examples and not training.data.task.judge:
            self.replies = generations.most_disturbed(conclusion, judging, settings.examples)
        replies = {**generations.replies_of(conclusion.scored), **self.replies}
        return {
            "generations": generations.changed_most(conclusion, replies, settings.examples) or None,
            "steering": doses,
        }
