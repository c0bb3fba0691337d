"""`amnesic layers`: erase at each layer in turn (the paper's Figures 3 and 4)."""

from functools import partial

import numpy as np

from lightning_amnesic.errors import require
from lightning_amnesic.modules.recovery import RecoveryModule
from lightning_amnesic.results import LayersResult, Recovery
from lightning_amnesic.studies.findings import conclude
from lightning_amnesic.studies.questions import Question, evaluate
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import LayersSettings


def layers(session: Session, settings: LayersSettings) -> LayersResult:
    require(session.eraser.saved is None, "`layers` fits an eraser for each layer. Leave out --eraser.path.")
    require(session.module.site == "head", "`layers` takes its layers from --layers. Leave out --model.layer.")
    require(settings.layers != [], "--layers is empty. Name a layer, or leave it out for all.")
    session.data.read()
    chosen = sorted(set(settings.layers or session.backbone.layers_read))
    with session.opened(chosen):
        return session.conclude(partial(_layers, session, settings, chosen), settings.figures)


def _layers(session: Session, settings: LayersSettings, chosen: list[int]) -> LayersResult:
    data = session.data
    sample = data.sample(chosen[0])
    with session.timed("encoding"):
        data.encode(chosen)
    questions = []
    for layer in chosen:
        key = f"layer-{layer}"
        eraser, fit = session.fitted(f"erasers/{key}", partial(session.eraser.fit_at, data, sample, layer))
        questions.append(Question(key, data.source.property, layer, sample, eraser, fit))
        questions[-1].add_controls(session, settings)
    scores = evaluate(session, questions)
    recovery = _recovery(session, dict(zip(chosen, questions, strict=True))) if settings.recovery else None
    findings = conclude(session, questions, settings, scores["sizes"])
    return LayersResult(layers=findings, recovery=recovery, **session.about(chosen[0]))


def _recovery(session: Session, questions: dict[int, Question]) -> Recovery:
    data, first = session.data, next(iter(questions.values()))

    def work() -> dict[str, np.ndarray]:
        erasers = {layer: question.eraser for layer, question in questions.items()}
        module = RecoveryModule(session.backbone, erasers, len(first.sample.classes))
        with session.timed("recovery"):
            session.trainers("Recovery, fitting").validate(
                module, data.batches(first.sample.train, True), verbose=False
            )
            session.test("Recovery, scoring", module, data.batches(first.sample.dev, True))
        matrix = [[module.accuracies.get((i, j), np.nan) for j in erasers] for i in (None, *erasers)]
        return {"accuracies": np.array(matrix)}

    unerased, *erased = session.folder.arrays("recovery", work)["accuracies"].tolist()
    return Recovery(
        probe="linear discriminant",
        majority=first.fit.majority,
        unerased=unerased,
        erased=[[None if np.isnan(value) else value for value in row] for row in erased],
    )
