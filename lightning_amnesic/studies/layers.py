"""`amnesic layers`: erase at each layer in turn (the paper's Figures 3 and 4), and in a map at each position."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.edits.probes.problems import problem_of
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.recovery import Pair, RecoveryModule, in_groups
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.stored.folder import Folder
from lightning_amnesic.stored.results import LayersResult, Recovery, place_of
from lightning_amnesic.studies.findings import answers, record_of
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.positions import placed
from lightning_amnesic.studies.preparation import Finished, conduct
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.scoring import Scorer
from lightning_amnesic.studies.settings import LayersSettings
from lightning_amnesic.studies.training import Training


def layers(plan: Plan, settings: LayersSettings) -> Finished[LayersResult]:
    require(plan.callback.saved is None, "`layers` fits an eraser for each layer. Leave out --eraser.path.")
    require(plan.module.site == "head", "`layers` takes its layers from --layers. Leave out --model.layer.")
    require(settings.layers != [], "--layers is empty. Name a layer, or leave it out for all.")
    require(settings.positions != [], "--positions is empty. Name a position, or leave it out.")
    positions = list(dict.fromkeys(settings.positions or ()))
    require(
        not positions or plan.datamodule.source.edit_at == LABELLED,
        "--positions and --data.edit_at are both set. Give only one.",
    )
    plan.read(positions=positions)
    chosen = sorted(set(settings.layers or plan.datamodule.task(plan.backbone).layers))
    return conduct(plan, chosen, settings, partial(_layers, plan, settings, chosen))


def _layers(
    plan: Plan, settings: LayersSettings, chosen: list[int], data: StudyData, folder: Folder, trainers: Trainers
) -> LayersResult:
    with folder.timed("encoding"):
        data.encode(chosen)

    training, name = Training(plan.module, plan.datamodule, plan.callback, folder, trainers), data.task.request.property
    asked = {layer: training.question(f"layer-{layer}", name, layer, data.sample(layer)) for layer in chosen}

    questions, found = [], []
    for row in plan.datamodule.rows():
        prefix = f"{row.task.request.edit_at}/" if settings.positions else ""
        questions += (here := placed(list(asked.values()), row))
        found += answers(here, Scorer(row, folder, trainers, cached=False, prefix=prefix), settings)
    recovery = _recovery(asked, data, folder, trainers) if settings.recovery else None

    record = record_of(plan, folder, questions, found, [place_of(each.finding) for each in found])
    return LayersResult(layers=[each.finding for each in found], recovery=recovery, **dict(record))


def _recovery(questions: Mapping[int, Question], data: StudyData, folder: Folder, trainers: Trainers) -> Recovery:
    sample, erasers = data.drawn, {layer: question.eraser for layer, question in questions.items()}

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
    probing = problem_of(sample.concept)
    return Recovery(
        probe=probing.quick_probe,
        measure=probing.measure,
        majority=next(iter(questions.values())).fit.majority,
        unerased=unerased,
        erased=[[None if np.isnan(value) else value for value in row] for row in erased],
    )
