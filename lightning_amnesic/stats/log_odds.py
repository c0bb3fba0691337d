"""The signed change in log-odds: how far an edit pulls the units of one label toward one answer."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from lightning_amnesic.stored.results import Contrast
from lightning_amnesic.stored.sums import Arrays

if TYPE_CHECKING:
    from lightning_amnesic.tasks.task import Answers

_LEAST_GROUPS = 10


class Shifts:
    """`before` [units, answers] is the unerased model's. `labels` [units] are places in `names`, or -1.

    A label's shift is its units' mean fall, less the mean of all labels' falls. So a push that every unit gets alike is
    no shift, and with two labels it is the mean of each one's fall toward the other. Errors are over `groups` [units].
    Labels in few groups are left out. But where label 1 is set `against_rest`, the shift is its own or there is none.
    """

    def __init__(
        self,
        answers: "Answers",
        before: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        groups: np.ndarray,
        against_rest: bool = False,
    ) -> None:
        if not answers.by_label:
            labels, names, against_rest = np.zeros_like(labels), [""], False
        sizes = np.bincount(np.unique([labels, groups], axis=1)[0] + 1, minlength=3)[1:]
        common = np.flatnonzero(sizes >= _LEAST_GROUPS)
        if against_rest:
            common = np.union1d(common, [1]) if sizes[1] > 1 else common[:0]
        self.fewest = int(sizes[common].min(initial=_LEAST_GROUPS))
        self.answers, self.before, self.kept = answers, before, np.isin(labels, common)
        self.labels = np.searchsorted(common, labels[self.kept])
        self.groups = np.unique(groups[self.kept], return_inverse=True)[1]
        # Of two labels, the first's shift only mirrors the second's.
        shown = slice(int(len(common) == 2), None)
        self.names = [names[label] for label in common[shown]]
        self.centring = (np.eye(len(common)) - (len(common) > 1) / max(len(common), 1))[shown]

    def _falls(self, draws: Sequence[np.ndarray]) -> np.ndarray:
        """[draws, units, answers]"""
        return ((self.before - np.array(draws, float)) * self.answers.signs)[:, self.kept]

    def _means(self, falls: np.ndarray) -> np.ndarray:
        """[draws, labels, answers]"""
        return np.stack([falls[:, self.labels == label].mean(1) for label in range(self.centring.shape[1])], 1)

    def _shift(self, draws: Sequence[np.ndarray], sampled: bool, refits: Sequence[np.ndarray]) -> np.ndarray:
        """The value, and the reach of its interval to either side [2, labels, answers]."""
        falls = self._falls(draws)
        means, count = self._means(falls), self.groups.max() + 1
        shares = (falls.mean(0) - means.mean(0)[self.labels]) / np.bincount(self.labels)[self.labels, None]
        sums = np.zeros((count, *means.shape[1:]))
        np.add.at(sums, (self.groups, self.labels), shares)
        values = self.centring @ means
        # Each source's variance, and its degrees of freedom.
        variance, few = np.square(self.centring @ sums).sum(0), self.fewest
        sources = [(variance, count - 1) if few >= _LEAST_GROUPS else (variance * few / (few - 1), few - 1)]
        if sampled and len(draws) > 1:
            sources.append((values.var(0, ddof=1) / len(draws), len(draws) - 1))
        if len(refits):
            sources.append(((self.centring @ self._means(self._falls(refits))).var(0, ddof=1), len(refits) - 1))
        return np.array([values.mean(0), _reach(sources)])

    def measured(
        self, draws: Mapping[str, Sequence[np.ndarray]], exhaustive: Collection[str], refits: Mapping[str, str]
    ) -> tuple[Arrays, dict[str, Any]]:
        """The `shifts` and `contrasts` of `Sums`."""
        if not self.names:
            return {}, {}
        shifts = {
            name: self._shift(each, name not in exhaustive, draws[refits[name]] if name in refits else ())
            for name, each in draws.items()
            if name != "vanilla"
        }
        spreads = (self.before * self.answers.signs).std(0).clip(1e-12)
        outputs = list(self.answers.names)
        return shifts, {"labels": self.names, "outputs": outputs, "spreads": spreads, "score": self.answers.scores}


def _reach(sources: Sequence[tuple[np.ndarray, int]]) -> np.ndarray:
    """From each source's variance [labels, answers], and its degrees of freedom."""
    level = 1 - 0.025 / sources[0][0].size  # Bonferroni's, since the clearest of them is reported
    return np.sqrt(sum(each * stats.t.ppf(level, free) ** 2 for each, free in sources))


def covering(shifts: Arrays, others: Arrays) -> Arrays:
    """The shifts, with intervals that reach over those of `others` too."""
    return {
        name: np.array([value, np.maximum(reach, np.abs(others[name][0] - value) + others[name][1])])
        for name, (value, reach) in shifts.items()
    }


def main_edit(names: Collection[str]) -> str | None:
    return next((name for name in ("swap", "held", "amnesic") if name in names), None)


def clearest(shifts: Arrays, contrasts: Mapping[str, Any]) -> tuple[Contrast | None, dict[str, dict[str, Any]]]:
    """The clearest contrast under the main edit, and every condition's fields for it."""
    if (main := main_edit(shifts)) is None:
        return None, {}
    spreads = contrasts["spreads"]
    size, reach = np.abs(shifts[main]) / spreads
    label, answer = map(int, np.unravel_index(np.argmax(size - reach), size.shape))
    contrast = Contrast(
        label=contrasts["labels"][label],
        output=contrasts["outputs"][answer],
        bound=(size + reach).max() * spreads[answer],
        spread=spreads[answer],
        score=contrasts["score"],
    )
    chosen = {name: shift[:, label, answer].tolist() for name, shift in shifts.items()}
    return contrast, {name: {"log_odds": x, "log_odds_interval": (x - r, x + r)} for name, (x, r) in chosen.items()}


def pooled_shifts(runs: Sequence[Arrays], contrasts: Sequence[Mapping[str, Any]]) -> tuple[Arrays, dict[str, Any]]:
    """The mean over seeds, if they have the same labels. Their scatter is added to a run's own interval."""
    if not all(runs) or any(each["labels"] != contrasts[0]["labels"] for each in contrasts):
        return {}, {}
    shifts = {}
    for name in (name for name in runs[0] if all(name in run for run in runs)):
        values, reaches = np.stack([run[name] for run in runs], 1)
        between = _reach([(values.var(0, ddof=1) / len(runs), len(runs) - 1)])
        shifts[name] = np.array([values.mean(0), np.sqrt(np.square(reaches).mean(0) + between**2)])
    return shifts, {**contrasts[0], "spreads": np.mean([each["spreads"] for each in contrasts], 0)}
