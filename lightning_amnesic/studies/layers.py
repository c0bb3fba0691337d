"""`amnesic layers`: each layer in turn (the paper's Figures 3 and 4), and in a map each position or part."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_amnesic.data.positions import LABELLED, SCORED
from lightning_amnesic.edits.probes.problems import problem_of
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.recovery import Pair, RecoveryModule, in_groups
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.stored.folder import safe_name
from lightning_amnesic.stored.results import Estimate, LayersResult, Note, Recovery
from lightning_amnesic.studies.adjustment import Adjustment
from lightning_amnesic.studies.conditions.controls import LEACE
from lightning_amnesic.studies.conditions.erasure import AMNESIC
from lightning_amnesic.studies.estimating import estimated
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.kind import ErasingStudy, Protocols
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.protocol import Protocol, corrected
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training


class LayersStudy(ErasingStudy):
    result_type = LayersResult

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.estimates: list[Estimate] | None = None

    def sites(self) -> list[Site]:
        plan, settings = self.plan, self.plan.settings
        require(plan.callback.saved is None, "`layers` fits an eraser for each layer. Leave out --eraser.path.")
        require(plan.module.asked_site.is_head, "`layers` takes its layers from --layers. Leave out --model.layer.")
        require(settings.layers != [], "--layers is empty. Name a layer, or leave it out for all.")
        require(settings.positions != [], "--positions is empty. Name a position, or leave it out.")
        positions, sites = list(dict.fromkeys(settings.positions or ())), set(map(Site.parse, settings.layers or ()))
        require(HEAD not in sites, "--layers names the output head, which is no layer. Give numbers, or use `run`.")
        require(
            not positions or plan.datamodule.source.edit_at == LABELLED,
            "--positions and --data.edit_at are both set. Give only one.",
        )
        plan.read(positions=positions)
        for site in sites:
            plan.backbone.check(site)
        stacks = list(dict.fromkeys(site.stack for site in sites))
        require(
            len(stacks) < 2,
            "--layers names both stacks, whose vectors are of different tokens. Run one study for each.",
        )
        scored = set(positions or [plan.datamodule.source.edit_at]) == {SCORED}
        task = plan.datamodule.task(plan.backbone, Site(0, stack=(stacks or list(plan.backbone.depths))[-scored]))
        layers = sorted(sites or task.sites)
        return self._parts(layers) if settings.parts else layers

    def _parts(self, layers: Sequence[Site]) -> list[Site]:
        """The sites of each kind in --parts, at these layers and in the blocks that read them."""
        kinds, backbone = self.plan.settings.parts, self.plan.backbone
        require(all(x.is_residual for x in layers), "With --parts, --layers names whole blocks. Give it numbers alone.")
        inside = backbone.place(self.plan.trainers.ranks.device).parts if set(kinds) != {"residual"} else []
        known = [*layers, *(site for site in inside if site.residual in layers)]
        for kind in kinds:
            having = {site.layer for site in known if site.kind == kind}
            require(
                having,
                f"{backbone.name} has no {kind} in those blocks that pass the check 'parts'. Take {kind} out of "
                "--parts. The residual stream needs no such check.",
            )
            if lacking := [str(x) for x in layers if x.layer not in having and x.layer != backbone.depths[x.stack]]:
                message = f"The map has no {kind} in the blocks {', '.join(lacking)}, where tracing found none."
                self.notes.append(Note(code="part-not-found", message=message, count=len(lacking)))
        return sorted(site for site in known if site.kind in kinds)

    def protocols(self, sites: Sequence[Site]) -> Protocols:
        planned = super().protocols(sites)
        return corrected(planned) if self.plan.settings.parts else planned

    def measured(self, planned: Protocols, training: Training) -> Protocols:
        if (top := self.plan.settings.top) is None:
            return planned
        cells = [cell for data, own in planned.items() for cell in self._estimated(replace(training, data=data), own)]
        self.estimates = [Estimate(layer=x.site.name, edit_at=x.edit_at, estimate=value) for x, value in cells]
        # Every rank must measure the same cells, whatever its last bits.
        sizes = training.data.ranks.share(torch.tensor([abs(value) for _, value in cells]))
        largest = (cells[i][0] for i in sizes.argsort(descending=True, stable=True)[:top].tolist())
        chosen = {(question.data, question.site) for question in largest}
        kept = {data: {x: own[x] for x in own if x.is_residual or (data, x) in chosen} for data, own in planned.items()}
        return {data: own for data, own in kept.items() if own}

    def _estimated(self, training: Training, protocol: Mapping[Site, Protocol]) -> list[tuple[Question, float]]:
        """Each part that an edit can reach, with its estimate. The same condition decides in all of them.

        The residual stream moves too far for a gradient: in GPT-2, one layer's estimate was a fortieth of its effect.
        """
        edits = {site: own.edit for site, own in protocol.items() if own.edit and site.part}
        if not edits:
            return []
        with training.folder.timed("encoding"):
            training.data.encode(list(edits) * training.data.fits)
        questions, (edit, *_) = [self._unfitted(training, site) for site in edits], edits.values()
        # The plain eraser decides only where it is LEACE, which needs no Trainer run.
        values = estimated(questions, LEACE if edit == AMNESIC else edit, self.evaluator(training, list(edits)))
        return list(zip(questions, values, strict=True))

    def questions(self, training: Training, protocol: Mapping[Site, Protocol]) -> list[Question]:
        if training.data.fits:
            return super().questions(training, protocol)
        return [self._unfitted(training, site) for site in protocol]

    def _key(self, data: StudyData, site: Site) -> str:
        elsewhere = data.request.mapped and data.fitted_at not in (None, LABELLED)
        return f"layer-{site}" + (f"-{safe_name(str(data.fitted_at))}" if elsewhere else "")

    def fitted(self, training: Training, sites: Sequence[Site]) -> list[Question]:
        data = training.data
        return [Question.fitted(training, self._key(data, x), data.request.property, x, data.sample(x)) for x in sites]

    def _unfitted(self, training: Training, site: Site) -> Question:
        data = training.data
        question = partial(Question.unfitted, training, self._key(data, site), data.request.property, site)
        if not data.fits:
            return question(data.sample(site))
        samples = data.folds.samples(data.sample(site)) if data.folds else [data.sample(site)]
        first, *rest = (question(each, Adjustment(data, site, each, data.corpus.held)) for each in samples)
        return replace(first, other_folds=rest)

    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        sites, settings = sorted({conclusion.question.site for conclusion in conclusions}), self.plan.settings
        findings, recovery = [conclusion.finding for conclusion in conclusions], None
        if settings.recovery and not settings.parts and all(site.is_residual for site in sites):
            with training.folder.timed("encoding"):  # a map's own erasers may be for other than the labelled words
                training.data.encode(sites)
            recovery = _recovery(dict(zip(sites, self.fitted(training, sites), strict=True)), training)
        return {"layers": findings, "recovery": recovery, "estimates": self.estimates}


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
    problem, fit = problem_of(sample.concept), next(iter(questions.values())).fit
    assert fit is not None
    return Recovery(
        probe=problem.quick_probe,
        measure=problem.measure,
        majority=fit.majority,
        unerased=unerased,
        erased=[[None if np.isnan(value) else value for value in row] for row in erased],
    )
