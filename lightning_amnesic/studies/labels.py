"""`amnesic labels`: erase each label against the rest (the paper's Table 4)."""

from dataclasses import replace
from functools import partial

import numpy as np

from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models.splits import Split, shuffled
from lightning_amnesic.stored.folder import Folder, safe_name
from lightning_amnesic.stored.results import LabelsResult, Note
from lightning_amnesic.studies.findings import answers, record_of
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.positions import placed
from lightning_amnesic.studies.preparation import Finished, conduct
from lightning_amnesic.studies.scoring import Scorer
from lightning_amnesic.studies.settings import LabelsSettings
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import labels_in, with_enough_heldout

_LEAST_TRAINING_TOKENS = 20


def labels(plan: Plan, settings: LabelsSettings) -> Finished[LabelsResult]:
    require(plan.callback.saved is None, "`labels` fits an eraser for each label. Leave out --eraser.path.")
    require(settings.labels != [], "--labels is empty. Name a label, or leave it out for all.")
    corpus = plan.read()
    require(not corpus.numeric, "`labels` erases each class, and a number has none. Use `run`, or drop --data.numeric.")
    known = labels_in(corpus.train)
    for label in settings.labels or ():
        if label not in known:
            raise unknown("label", label, known)
    return conduct(plan, [plan.module.site], settings, partial(_labels, plan, settings))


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


def _labels(plan: Plan, settings: LabelsSettings, data: StudyData, folder: Folder, trainers: Trainers) -> LabelsResult:
    site = plan.module.site
    with folder.timed("encoding"):
        data.encode([site])

    training = Training(plan.module, plan.datamodule, plan.callback, folder, trainers)
    whole, asked, notes = data.sample(site), {}, []
    for label in dict.fromkeys(settings.labels or whole.concept.names):
        index = whole.concept.names.index(label)
        sample = whole.relabelled(partial(_against_rest, label=index), Classes(("rest", label)))
        sample = with_enough_heldout(sample, data.drawn, plan.datamodule.seed)
        train, heldout, dev = (int(np.bincount(split.tokens.labels, minlength=2).min()) for split in sample.splits)
        if train < _LEAST_TRAINING_TOKENS or not heldout or not dev:
            counts = f"{train} training, {heldout} held-out and {dev} evaluation tokens"
            message = f"The label {label} was skipped: {counts} are too few to tell it apart."
            notes.append(Note(code="label-skipped", message=message))
            continue
        fitted_on = sample.map(partial(balanced, seed=global_seed())) if plan.balances else sample
        key = f"label-{index}-{safe_name(label)}"
        asked[label] = replace(
            training.question(key, f"{label} against the rest", site, sample, fitted_on), label=index
        )
    require(asked, "No label has enough tokens. Give more data, or raise --data.max_train_tokens.")

    questions = placed(list(asked.values()), data)
    found = answers(questions, Scorer(data, folder, trainers, cached=site == "head"), settings)

    record = record_of(plan, folder, questions, found, asked, notes)
    findings = {label: each.finding for label, each in zip(asked, found, strict=True)}
    return LabelsResult(layer=site, labels=findings, **dict(record))
