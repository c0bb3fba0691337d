"""A fitted eraser with its controls, and scoring them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_amnesic.erasure import controls
from lightning_amnesic.erasure.closed_form import leace
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit
from lightning_amnesic.erasure.rows import Rows
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.evaluation import ConditionsModule
from lightning_amnesic.modules.sampling import Sample
from lightning_amnesic.results import Site
from lightning_amnesic.studies.session import Session
from lightning_amnesic.studies.settings import RANDOM_CONTROLS, StudySettings

Erasers = Mapping[Site, Eraser]
Scores = dict[str, np.ndarray]


def control_seeds(count: int) -> list[int]:
    return [(1000 * global_seed() + i) % 2**32 for i in range(count)]


def _on_first_rank(session: Session, make: Callable[[], Eraser]) -> Eraser:
    """An eigenvector's sign is arbitrary, so ranks that each made their own could disagree."""
    return Eraser.from_bytes(session.data.ranks.from_first(lambda: make().to_bytes()))


@dataclass
class Question:
    """One property erased at one site. `key` names its files, and `name` stands for it in the verdict.

    `fitted_on` counts the eraser's vectors, if they were fewer than the sample's.
    `conditions` holds each condition's erasers, once for each seed, and `sums` their [seeds, sentences, 3] scores.
    """

    key: str
    name: str
    site: Site
    sample: Sample
    eraser: Eraser
    fit: Fit
    fitted_on: int | None = None
    conditions: dict[str, list[Erasers]] = field(default_factory=dict)
    sums: Scores = field(default_factory=dict)
    by_label: Scores = field(default_factory=dict)

    @property
    def may_overreach(self) -> bool:
        """Whether the eraser may remove more directions than the property needs. The closed-form ones do not."""
        return self.fit.erasure.method not in ("leace", "mean")

    def rows(self, session: Session, split: Any) -> Rows:
        return session.data.rows(split, self.site, len(self.sample.classes))

    def covariance(self, session: Session) -> torch.Tensor:
        # Labels have no part in it, so every question at a site shares the whole training sample's.
        whole = session.data.sample(self.site)
        return session.data.rows(whole.train, self.site, len(whole.classes)).moments.covariance

    def add_controls(self, session: Session, settings: StudySettings) -> None:
        self.conditions["amnesic"] = [{self.site: self.eraser}]
        self.draw_controls(session, settings, settings.control_seeds)
        if "leace" in settings.controls and self.may_overreach:
            moments = self.rows(session, self.sample.train).moments
            self.conditions["leace"] = [{self.site: _on_first_rank(session, partial(leace, moments))}]

    def draw_controls(self, session: Session, settings: StudySettings, seeds: int) -> None:
        """Give each random control this many draws, not yet scored."""
        for name in RANDOM_CONTROLS:
            if name in settings.controls:
                drawn = [self._control(session, name, seed) for seed in control_seeds(seeds)]
                self.conditions[name] = [{self.site: eraser} for eraser in drawn]
                self.sums.pop(name, None)

    def _control(self, session: Session, name: str, seed: int) -> Eraser:
        if name != "matched":
            return (controls.rand if name == "rand" else controls.dropout)(self.eraser, seed)
        return _on_first_rank(session, partial(controls.matched, self.eraser, self.covariance(session), seed))


def evaluate(session: Session, questions: Sequence[Question], step: str = "conditions") -> Scores:
    """Score every condition that is not scored yet in one Trainer run, beside one unerased pass."""
    todo = [(q, name, seeds) for q in questions for name, seeds in q.conditions.items() if name not in q.sums]
    flat = {f"{q.key}/{name}/{i}": erasers for q, name, seeds in todo for i, erasers in enumerate(seeds)}

    def work() -> Scores:
        data, module = session.data, ConditionsModule(session.module.backbone, flat)
        live = any(site != "head" for erasers in flat.values() for site in erasers)
        with session.timed("evaluation"):
            session.test("Evaluating", module, data.batches(data.scored(data.sample(questions[0].site).dev), live))
        return module.scores

    scores, start = session.folder.arrays(step, work), 1
    for question in questions:
        question.sums.setdefault("vanilla", scores["by_sentence"][:1])
        question.by_label.setdefault("vanilla", scores["by_label"][0])
    for question, name, seeds in todo:
        question.sums[name] = scores["by_sentence"][start : start + len(seeds)]
        question.by_label[name] = scores["by_label"][start : start + len(seeds)].mean(0)
        start += len(seeds)
    return scores
