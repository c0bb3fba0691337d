"""`amnesic labels`: erase each label against the rest (the paper's Table 4)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split, shuffled
from lightning_amnesic.stored.folder import safe_name
from lightning_amnesic.stored.results import LabelsResult, Note
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.kind import ErasingStudy
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import Sample, labels_in, with_enough_heldout

_LEAST_TRAINING_TOKENS = 20


class LabelsStudy(ErasingStudy):
    result_type = LabelsResult

    def sites(self) -> list[Site]:
        plan, chosen = self.plan, self.plan.settings.labels
        require(plan.callback.saved is None, "`labels` fits an eraser for each label. Leave out --eraser.path.")
        require(chosen != [], "--labels is empty. Name a label, or leave it out for all.")
        corpus = plan.read()
        require(
            not corpus.numeric, "`labels` erases each class, and a number has none. Use `run`, or drop --data.numeric."
        )
        known = labels_in(corpus.train)
        for label in chosen or ():
            if label not in known:
                raise unknown("label", label, known)
        return [plan.site]

    def fitted(self, training: Training, sites: Sequence[Site]) -> list[Question]:
        (site,), plan, data = sites, self.plan, training.data
        whole, questions, skipped = data.sample(site), [], []
        for label in dict.fromkeys(plan.settings.labels or whole.concept.names):
            index = whole.concept.names.index(label)
            sample = whole.relabelled(partial(_against_rest, label=index), Classes(("rest", label)))
            sample = with_enough_heldout(sample, data.drawn, plan.datamodule.seed)
            train, heldout, dev = (int(np.bincount(split.tokens.labels, minlength=2).min()) for split in sample.splits)
            if train < _LEAST_TRAINING_TOKENS or not heldout or not dev:
                skipped.append(label)
                continue
            key, name = f"label-{index}-{safe_name(label)}", f"{label} against the rest"
            questions.append(replace(Question.fitted(training, key, name, site, sample, self._part), label=index))
        require(questions, "No label has enough tokens. Give more data, or raise --data.max_train_tokens.")
        if skipped:
            needs = f"{_LEAST_TRAINING_TOKENS} training tokens, and some held-out and evaluation tokens"
            message = f"These labels were skipped, since each needs {needs}: {', '.join(skipped)}."
            self.notes.append(Note(code="label-skipped", message=message, count=len(skipped)))
        return questions

    def _part(self, sample: Sample) -> Sample:
        return sample.map(partial(balanced, seed=global_seed())) if self.plan.balances else sample

    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        findings = {conclusion.question.sample.concept.names[1]: conclusion.finding for conclusion in conclusions}
        return {"layer": self.plan.site.name, "labels": findings}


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
