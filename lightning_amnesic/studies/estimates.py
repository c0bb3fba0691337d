"""From a question's scores to its conditions, effects and subgroups, each with an interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.metrics import sentence_sizes
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stats.bootstrap import Bootstrap
from lightning_amnesic.stats.intervals import cover, widen_shares
from lightning_amnesic.stats.log_odds import Shifts, clearest, covering, main_edit
from lightning_amnesic.stored.sums import Arrays, Sums
from lightning_amnesic.studies.questions import Arm, Question
from lightning_amnesic.studies.scoring import ArmScores
from lightning_amnesic.studies.subgroups import subgroups, unit_hashes, with_values
from lightning_amnesic.tasks.units import group_numbers, repeated_rows


@dataclass(frozen=True)
class Estimates:
    """Copies of a row are resampled together. They may be meant or be an accident, so each interval also covers the
    one that the data would give without them.
    """

    question: Question
    arms: Sequence[Arm]
    scores: ArmScores
    data: StudyData
    resamples: int

    @cached_property
    def _groups(self) -> np.ndarray:
        """For each of the task's units."""
        return group_numbers(self.data.units)

    @cached_property
    def _repeats(self) -> np.ndarray:
        return repeated_rows(self.data.units, self.data.corpus.by)

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Each sentence's first unit."""
        return np.unique(self.data.units.tokens.sentences, return_index=True)[1]

    @property
    def _exhaustive(self) -> list[str]:
        return [arm.name for arm in self.arms if arm.exhaustive]

    @property
    def _refits(self) -> dict[str, str]:
        return {arm.refits: arm.name for arm in self.arms if arm.refits}

    def __call__(self) -> tuple[dict[str, Any], Sums]:
        """A finding's `conditions`, `effects`, `contrast` and `by`, and the sums behind them."""
        data, repeats = self.data, self._repeats[self._firsts]
        everything, once = np.arange(len(repeats)), np.flatnonzero(~repeats)
        shifts, contrasts = self._shifts(slice(None))
        if repeats.any():
            shifts = covering(shifts, self._shifts(~self._repeats)[0])
        bootstrap = self._bootstrap(everything)
        sums = bootstrap.sums(unit_hashes(data.corpus.dev)[data.units.tokens.sentences[self._firsts]])
        sums = replace(sums, shifts=shifts, contrasts=contrasts, repeats=repeats if repeats.any() else None)
        sums = with_values(sums, data, self.scores) if data.corpus.by else sums
        figures = self._figures(bootstrap, sums, everything)
        if repeats.any():
            cover(figures, self._figures(self._bootstrap(once), sums.without_copies(), once))
        figures["contrast"], fields = clearest(shifts, contrasts)
        for name, condition in figures["conditions"].items():
            condition |= fields.get(name, {})
        return figures, sums

    def _bootstrap(self, sentences: np.ndarray) -> Bootstrap:
        own = {
            name: [{measure: sums[sentences] for measure, sums in draw.by_sentence.items()} for draw in draws]
            for name, draws in self.scores.items()
        }
        task, sizes, groups = self.data.task, sentence_sizes(self.data.units), self._groups[self._firsts]
        draws = self.resamples, global_seed(), task.derived, self._exhaustive, self._refits
        return Bootstrap(own, task.measures, sizes[sentences], *draws, groups[sentences])

    def _figures(self, bootstrap: Bootstrap, sums: Sums, sentences: np.ndarray) -> dict[str, Any]:
        """`bootstrap` and `sums` are of the `sentences`."""
        effects = {arm.name: arm.against for arm in self.arms if arm.against}
        shown = (arm for arm in self.arms if not arm.refits)
        figures = {
            "conditions": {x.name: bootstrap.condition(x.name, **self._described(x)).model_dump() for x in shown},
            "effects": {first: bootstrap.effect(first, second).model_dump() for first, second in effects.items()},
        }
        if sums.values:
            drawn = self.resamples, global_seed()
            figures["by"] = subgroups(sums, lambda rows: self._bootstrap(sentences[rows]), effects, *drawn)
        widen_shares(figures, [sums], self.data.task.scored_on == "agreement")
        return figures

    def _shifts(self, units: np.ndarray | slice) -> tuple[Arrays, dict[str, Any]]:
        data, own = self.data, self.question.label
        if data.answers is None or main_edit(self.scores) is None:
            return {}, {}
        labels = data.drawn.concept.groups(data.units.tokens.labels)[units]
        if own is not None:
            labels = np.where(labels < 0, labels, labels == own)
        signs = data.answers.signs
        answers = data.answers._replace(signs=signs if isinstance(signs, int) else signs[units])
        draws = {name: [draw.log_odds[units] for draw in each] for name, each in self.scores.items()}
        names = self.question.sample.concept.group_names
        shifts = Shifts(answers, draws["vanilla"][0], labels, names, self._groups[units], against_rest=own is not None)
        return shifts.measured(draws, self._exhaustive, self._refits)

    def _described(self, arm: Arm) -> dict[str, Any]:
        found, erasers = {"role": arm.role, "about": arm.about, **arm.details}, arm.draws[0].erasers
        if erasers:
            found["directions"] = sum(eraser.rank for eraser in erasers.values())
        if list(erasers) == [self.question.site]:
            found["variance_removed"] = self.question.variance_removed(arm.draws)
        return found
