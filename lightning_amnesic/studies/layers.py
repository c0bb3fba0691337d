"""`amnesic layers`: erase at each layer in turn (the paper's Figures 3 and 4), and in a map at each position."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.edits.probes.problems import problem_of
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.recovery import Pair, RecoveryModule, in_groups
from lightning_amnesic.models.sites import EMBEDDINGS, HEAD, Site
from lightning_amnesic.stored.folder import safe_name
from lightning_amnesic.stored.results import LayersResult, Recovery
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.kind import StudyKind
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training


class LayersStudy(StudyKind):
    result_type = LayersResult

    def sites(self) -> list[Site]:
        plan, settings = self.plan, self.plan.settings
        require(plan.callback.saved is None, "`layers` fits an eraser for each layer. Leave out --eraser.path.")
        require(plan.module.site.is_head, "`layers` takes its layers from --layers. Leave out --model.layer.")
        require(settings.layers != [], "--layers is empty. Name a layer, or leave it out for all.")
        require(settings.positions != [], "--positions is empty. Name a position, or leave it out.")
        positions, sites = list(dict.fromkeys(settings.positions or ())), set(map(Site.parse, settings.layers or ()))
        require(HEAD not in sites, "--layers names the head, which is no layer. Give numbers, or use `run`.")
        require(
            not positions or plan.datamodule.source.edit_at == LABELLED,
            "--positions and --data.edit_at are both set. Give only one.",
        )
        require(
            not settings.recovery or all(site.is_residual for site in sites),
            "Recovery probes the residual stream, and --layers names a part of a block. Add --recovery false.",
        )
        plan.read(positions=positions)
        return sorted(sites or plan.datamodule.task(plan.backbone, EMBEDDINGS).sites)

    def questions(self, training: Training, sites: Sequence[Site]) -> list[Question]:
        data = training.data
        at = f"-{safe_name(data.fitted_at)}" if data.request.mapped and data.fitted_at not in (None, LABELLED) else ""
        return [Question.fitted(training, f"layer-{x}{at}", data.request.property, x, data.sample(x)) for x in sites]

    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        sites, recovery = sorted({conclusion.question.site for conclusion in conclusions}), None
        if self.plan.settings.recovery:  # a map's own erasers may be for other positions than the labelled words
            with training.folder.timed("encoding"):
                training.data.encode(sites)
            recovery = _recovery(dict(zip(sites, self.questions(training, sites), strict=True)), training)
        return {"layers": [conclusion.finding for conclusion in conclusions], "recovery": recovery}


def _recovery(questions: Mapping[Site, Question], training: Training) -> Recovery:
    data, folder, trainers = training.data, training.folder, training.trainers
    sample, erasers = (
        next(iter(questions.values())).sample,
        {site: question.eraser for site, question in questions.items()},
    )

    def work(pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
        module = RecoveryModule(data.backbone, erasers, sample.concept, pairs)
        with folder.timed("recovery"):
            trainers("Recovery, fitting").validate(module, data.batches(sample.train, live=True), verbose=False)
            trainers.test("Recovery, scoring", module, data.batches(sample.dev, live=True))
        matrix = [[module.figures.get((i, j), np.nan) for j in erasers] for i in (None, *erasers)]
        return {"accuracies": np.array(matrix)}

    groups = in_groups(list(erasers), data.backbone.width)
    names = [f"recovery-{i + 1}-of-{len(groups)}" for i in range(len(groups))] if groups[1:] else ["recovery"]
    parts = [folder.arrays(name, partial(work, pairs))["accuracies"] for name, pairs in zip(names, groups, strict=True)]
    unerased, *erased = np.fmax.reduce(parts).tolist()
    problem = problem_of(sample.concept)
    return Recovery(
        probe=problem.quick_probe,
        measure=problem.measure,
        majority=next(iter(questions.values())).fit.majority,
        unerased=unerased,
        erased=[[None if np.isnan(value) else value for value in row] for row in erased],
    )
