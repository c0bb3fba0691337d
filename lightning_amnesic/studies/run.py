"""`amnesic run`: the whole protocol for one property at one site."""

from functools import partial

import numpy as np

from lightning_amnesic.encoding.passes import NO_LABEL
from lightning_amnesic.encoding.splits import Split
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit
from lightning_amnesic.errors import require
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.evaluation import CurvesModule
from lightning_amnesic.modules.sampling import Sample
from lightning_amnesic.results import Curve, RunResult
from lightning_amnesic.studies import interventions, predictions
from lightning_amnesic.studies.findings import conclude
from lightning_amnesic.studies.questions import Question, evaluate
from lightning_amnesic.studies.selectivity import fine_tune
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import RunSettings

_INNER_CURVE_SHARE = 10


def run(session: Session, settings: RunSettings) -> RunResult:
    hparams = session.module.hparams
    if _fine_tuned(settings):
        require(hparams["head"] != "none", "Selectivity needs a head. Use --model.head mix, or drop that control.")
    require(not hparams["withhold_label"], "`run` fine-tunes both with and without the label. Drop withhold_label.")
    session.data.read(others=settings.audit_others)
    with session.opened([session.module.site]):
        return session.conclude(partial(_run, session, settings), settings.figures)


def _fine_tuned(settings: RunSettings) -> list[str]:
    arms = ["selectivity", "selectivity_withheld"] if "selectivity" in settings.controls else []
    return arms + [name for name in settings.controls if name == "selectivity_unerased"]


def _fit_eraser(session: Session) -> tuple[Eraser, Fit]:
    """A `fit` with no epochs: the callback does its work before the first step."""
    module = session.module.variant(head="none")
    trainer = session.trainers("Erasing", [session.eraser], logger=session.loggers or False, max_epochs=0)
    trainer.fit(module, datamodule=session.data)
    assert module.eraser is not None
    assert module.fitted is not None
    return module.eraser, module.fitted


def _run(session: Session, settings: RunSettings) -> RunResult:
    data, site = session.data, session.module.site
    if session.eraser.saved is not None:
        session.module.set_eraser(session.eraser.saved)
        session.note("loaded-eraser", "The eraser was loaded, so the audit's tokens may have helped to fit it.")
    with session.timed("encoding"):
        data.encode([site])
    eraser, fit = session.fitted("eraser", partial(_fit_eraser, session))
    question = Question("main", data.source.property, site, data.sample(site), eraser, fit)
    question.add_controls(session, settings)
    fits = {"amnesic": (eraser, fit)}
    if "rand" in settings.controls:
        fits["rand"] = question.conditions["rand"][0][site], fit
    if "control_task" in settings.controls:
        fits["control_task"] = interventions.add_control_task(session, question)
    if "mnestic" in settings.interventions:
        interventions.add_mnestic(question, settings)
    scores = evaluate(session, [question])
    if "scrub" in settings.interventions:
        interventions.add_scrubbing(session, question, settings)
        evaluate(session, [question], "scrubbing")

    scored = data.scored(question.sample.dev)
    curves = _curves(session, scored, fits, settings.curve_tokens) if fit.rounds and settings.curve_tokens else {}
    training = {name: fine_tune(session, question, name) for name in _fine_tuned(settings)}
    others = _other_properties(session, question.sample) if settings.audit_others else {}
    (finding,) = conclude(session, [question], settings, scores["sizes"], others)
    for name, (epochs, loss) in training.items():
        finding.conditions[name].epochs, finding.conditions[name].heldout_loss = epochs, loss
    return RunResult(
        **dict(finding),
        curves=curves,
        by_label=predictions.by_label(data, question, scored),
        examples=predictions.examples(data, question, scored, scores["predictions"], settings.examples, global_seed()),
        confusion=predictions.confusion(data, question, scores["predictions"]),
        **session.about(site),
    )


def _curves(session: Session, scored: Split, fits: dict[str, tuple[Eraser, Fit]], tokens: int) -> dict[str, Curve]:
    site = session.module.site
    split = scored.first(tokens if site == "head" else max(1, tokens // _INNER_CURVE_SHARE))
    prefixes = [(eraser, [each.directions for each in fit.rounds]) for eraser, fit in fits.values()]

    def work() -> dict[str, np.ndarray]:
        module = CurvesModule(session.module.backbone, site, prefixes)
        with session.timed("curves"):
            session.test("Curves", module, session.data.batches(split, site != "head"))
        return {"accuracies": np.array(module.accuracies)}

    vanilla, *rest = session.folder.arrays("curves", work)["accuracies"].tolist()
    curves = {}
    for (name, (_, fit)), (_, ranks) in zip(fits.items(), prefixes, strict=True):
        probe = None if name == "rand" else [each.accuracy for each in fit.rounds]
        accuracy, rest = [vanilla, *rest[: len(ranks)]], rest[len(ranks) :]
        curves[name] = Curve(directions=[0, *ranks], accuracy=accuracy, probe=probe, tokens=len(split))
    return curves


def _other_properties(session: Session, sample: Sample) -> dict[str, Sample]:
    """The same tokens under each further property that can be probed on them."""
    sentences = [] if sample.train.of_texts else [*sample.train.sentences, *sample.dev.sentences]
    found = {}
    for name in dict.fromkeys(name for sentence in sentences for name in sentence.others):
        classes = sorted({label for each in sentences for label in each.others.get(name, ()) if label is not None})
        other = sample.relabelled(partial(_other_labels, name=name, classes=classes), classes)
        if len(other.heldout) and len(set(other.train.tokens.labels.tolist())) > 1:
            found[name] = other
    if not found:
        session.note("no-other-properties", "The data has no other word-level property to audit.")
    return found


def _other_labels(split: Split, name: str, classes: list[str]) -> np.ndarray:
    index: dict[str | None, int] = {label: i for i, label in enumerate(classes)}
    columns = (split.sentences[number].others.get(name) for number in split.tokens.sentences)
    pairs = zip(columns, split.tokens.words, strict=True)
    return np.array([index.get(column[at], NO_LABEL) if column else NO_LABEL for column, at in pairs], np.int64)
