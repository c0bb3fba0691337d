"""`amnesic labels`: erase each label against the rest (the paper's Table 4)."""

from functools import partial

import numpy as np

from lightning_amnesic.encoding.splits import Split, shuffled
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.sampling import labels_in
from lightning_amnesic.results import LabelsResult
from lightning_amnesic.studies.findings import conclude
from lightning_amnesic.studies.folder import safe_name
from lightning_amnesic.studies.questions import Question, evaluate
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import LabelsSettings

_LEAST_TRAINING_TOKENS = 20


def labels(session: Session, settings: LabelsSettings) -> LabelsResult:
    require(session.eraser.saved is None, "`labels` fits an eraser for each label. Leave out --eraser.path.")
    require(settings.labels != [], "--labels is empty. Name a label, or leave it out for all.")
    known = labels_in(session.data.read().train)
    for label in settings.labels or ():
        if label not in known:
            raise unknown("label", label, known)
    with session.opened([session.module.site]):
        return session.conclude(partial(_labels, session, settings), settings.figures)


def balanced(split: Split, seed: int) -> Split:
    """All of the rarer of two classes, and as many of the other, at random."""
    order = shuffled(len(split), seed)
    members = [order[split.tokens.labels[order] == label] for label in (0, 1)]
    chosen = np.zeros(len(split), bool)
    for places in members:
        chosen[places[: min(map(len, members))]] = True
    return split.where(chosen)


def _against_rest(split: Split, label: int) -> np.ndarray:
    return (split.tokens.labels == label).astype(np.int64)


def _labels(session: Session, settings: LabelsSettings) -> LabelsResult:
    data, site = session.data, session.module.site
    whole = data.sample(site)
    with session.timed("encoding"):
        data.encode([site])
    questions = {}
    for label in dict.fromkeys(settings.labels or whole.classes):
        index = whole.classes.index(label)
        sample = whole.relabelled(partial(_against_rest, label=index), ["rest", label])
        train, heldout, dev = (int(np.bincount(split.tokens.labels, minlength=2).min()) for split in sample.splits)
        if train < _LEAST_TRAINING_TOKENS or not heldout or not dev:
            counts = f"{train} training, {heldout} held-out and {dev} evaluation tokens"
            session.note("label-skipped", f"The label {label} was skipped: {counts} are too few to tell it apart.")
            continue
        fitted_on = sample.map(partial(balanced, seed=global_seed())) if settings.balance else sample
        key = f"label-{index}-{safe_name(label)}"
        eraser, fit = session.fitted(f"erasers/{key}", partial(session.eraser.fit_at, data, fitted_on, site))
        questions[label] = Question(key, f"{label} against the rest", site, sample, eraser, fit, len(fitted_on.train))
        questions[label].add_controls(session, settings)
    require(questions, "No label has enough tokens. Give more data, or raise --data.max_train_tokens.")
    scores = evaluate(session, list(questions.values()))
    findings = conclude(session, list(questions.values()), settings, scores["sizes"])
    return LabelsResult(layer=site, labels=dict(zip(questions, findings, strict=True)), **session.about(site))
