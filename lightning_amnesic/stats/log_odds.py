"""The signed change in log-odds: how far an edit pulls the units of one label toward one answer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.stats.measures import Measure
from lightning_amnesic.stats.placebo import NAME as PLACEBO
from lightning_amnesic.stats.placebo import reach
from lightning_amnesic.stats.scores import Arrays, Scores
from lightning_amnesic.stored.results import Contrast

MAIN_EDITS = ("counterfactual", "patch", "swap", "held", "amnesic")
"""The conditions that change the property itself. The first that a study has gives the size of its effect."""
_LEAST_GROUPS = 10
LEAST_WORDS = 5
"""Fewer listed words than this, such as a few pronouns, are no sample of others, and a verdict is about them alone."""


class Answers(NamedTuple):
    """The few answers of a classifier or a choice, on some units.

    Attributes:
        names: What each column of the log-odds speaks of, once it is multiplied by `signs`.
        log_odds: How they are computed [n, answers].
        signs: 1, or one for each unit [units, 1].
        by_label: If not, a fall means the same whatever a unit's label is.
        scores: They are a regression head's scores, which have no natural scale.
        predicted: If the answers are classes, maps log-odds to whether each is predicted [units, answers].
        gold: Whether each is a unit's gold answer [units, answers], if there are gold answers.
    """

    names: Sequence[str]
    log_odds: Measure
    signs: np.ndarray | int = 1
    by_label: bool = True
    scores: bool = False
    predicted: Callable[[np.ndarray], np.ndarray] | None = None
    gold: np.ndarray | None = None

    @property
    def columns(self) -> int:
        """Of the log-odds at a position. Those are added up, unless the measure says how they make an item's."""
        return self.log_odds.columns if self.log_odds.of_sums else len(self.names)


class Pairing(NamedTuple):
    """What is known of some units' counterfactuals.

    Attributes:
        one_way: Some go to a value from which none come back, so a push that all get alike is an effect too.
        words: If they came from word lists, the entries that each unit's use. Those are a sample, as the texts are.
    """

    one_way: bool = False
    words: Sequence[Collection[str]] = ()


class Shifts:
    """`before` [units, answers] is the unerased model's. `labels` [units] are places in `names`, or -1.

    A label's shift is its units' mean fall, less the mean of all labels' falls. So a push that every unit gets alike is
    no shift, and with two labels it is the mean of each one's fall toward the other. Errors are over `groups` [units].
    Labels in few groups are left out. But where label 1 is set `against_rest`, the shift is its own or there is none.
    If the units are `paired`, each group counts once in a label's mean, however many of its units have that label.
    """

    def __init__(
        self,
        answers: Answers,
        before: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        groups: np.ndarray,
        against_rest: bool = False,
        paired: Pairing | None = None,
    ) -> None:
        self.by_label: Shifts | None = None
        self.pooled = False
        if not answers.by_label or (paired and paired.one_way):
            # Where one label favours every text over its foil, the falls cancel, and only the labels' show it.
            if paired or len(np.unique(labels[labels >= 0])) > 1:
                centred, both_ways = answers._replace(by_label=True), paired and paired._replace(one_way=False)
                self.by_label = Shifts(centred, before, labels, names, groups, against_rest, both_ways)
            self.pooled = True
            labels, names, against_rest = np.zeros_like(labels), [""], False
        sizes = np.bincount(np.unique([labels, groups], axis=1)[0] + 1, minlength=3)[1:]
        common = np.flatnonzero(sizes >= _LEAST_GROUPS)
        if against_rest:
            common = np.union1d(common, [1]) if sizes[1] > 1 else common[:0]
        self.fewest = int(sizes[common].min(initial=_LEAST_GROUPS))
        self.answers, self.before, self.kept = answers, before, np.isin(labels, common)
        self.left_out = float(np.mean((labels >= 0) & ~self.kept))
        self.common, self.labels = common, np.searchsorted(common, labels[self.kept])
        self.groups = np.unique(groups[self.kept], return_inverse=True)[1]
        cells = np.unique([self.labels, self.groups], axis=1, return_inverse=True)[1].ravel()
        weights = 1 / np.bincount(cells)[cells] if paired else np.ones(len(cells))
        self.weights = (weights / np.bincount(self.labels, weights)[self.labels])[:, None]
        self.words = list(compress(paired.words, self.kept)) if paired else []
        # Of two labels, the first's shift only mirrors the second's.
        shown = slice(int(len(common) == 2), None)
        self.names = [names[label] for label in common[shown]]
        self.opposite = {self.names[0]: names[common[0]]} if len(common) == 2 else {}
        self.centring = (np.eye(len(common)) - (len(common) > 1) / max(len(common), 1))[shown]

    def _falls(self, draws: np.ndarray) -> np.ndarray:
        """[draws, units, answers]"""
        return ((self.before - draws) * self.answers.signs)[:, self.kept]

    def _means(self, falls: np.ndarray) -> np.ndarray:
        """[draws, labels, answers]"""
        weighted = falls * self.weights
        return np.stack([weighted[:, self.labels == label].sum(1) for label in range(self.centring.shape[1])], 1)

    def _shift(self, draws: np.ndarray, refits: np.ndarray | None, tests: int) -> np.ndarray:
        """The value, and its interval's half-width [2, labels, answers]."""
        falls = self._falls(draws)
        means, count = self._means(falls), self.groups.max() + 1
        shares = (falls.mean(0) - means.mean(0)[self.labels]) * self.weights
        sums = np.zeros((count, *means.shape[1:]))
        np.add.at(sums, (self.groups, self.labels), shares)
        values = self.centring @ means
        # Each source's variance, and its degrees of freedom.
        variance, few = np.square(self.centring @ sums).sum(0), self.fewest
        sources = [(variance, count - 1) if few >= _LEAST_GROUPS else (variance * few / (few - 1), few - 1)]
        if len(set().union(*self.words)) >= LEAST_WORDS:
            sources = [max(sources[0], self._between_words(shares), key=lambda x: _half_width([x], tests).sum())]
        if len(draws) > 1:
            sources.append((values.var(0, ddof=1) / len(draws), len(draws) - 1))
        if refits is not None:
            sources.append(((self.centring @ self._means(self._falls(refits))).var(0, ddof=1), len(refits) - 1))
        return np.array([values.mean(0), _half_width(sources, tests)])

    def _between_words(self, shares: np.ndarray) -> tuple[np.ndarray, int]:
        """The variance where units that use one word are not independent, from their `shares` [units, answers]."""
        units, words = zip(*((unit, word) for unit, own in enumerate(self.words) for word in own), strict=True)
        distinct, places = np.unique(words, return_inverse=True)
        terms = self.centring.T[self.labels, :, None] * shares[:, None]
        sums = np.zeros((len(distinct), *terms.shape[1:]))
        np.add.at(sums, places, terms[list(units)])
        # A unit with several words would otherwise count its own square once for each.
        again = np.square(terms)[list(units)].sum(0) - np.square(terms).sum(0)
        return (np.square(sums).sum(0) - again).clip(0) * len(distinct) / (len(distinct) - 1), len(distinct) - 1

    def _placebo(self, draws: np.ndarray, labels: np.ndarray | None, tests: int) -> np.ndarray:
        """As `_shift`, with the range of one more draw. Each has its own `labels` [draws, units], if any are given."""
        if labels is None or self.pooled:
            means = self._means(self._falls(draws))
        else:
            members = labels[:, None] == self.common[:, None]
            means = members @ ((self.before - draws) * self.answers.signs) / members.sum(2, keepdims=True).clip(1)
        values = self.centring @ means
        return np.array([values.mean(0), reach(values, tests)])

    def measured(
        self, draws: Arrays, refits: Arrays, placebo_labels: np.ndarray | None = None, questions: int = 1
    ) -> tuple[Arrays, dict[str, Any]]:
        """The `shifts` and `contrasts` of `Scores`, from each condition's log-odds [draws, units, answers].

        The intervals are corrected for the number of contrasts, in so many `questions`.
        """
        if not self.names:
            return {}, {}
        parts = [each for each in (self, self.by_label) if each and each.names]
        names, outputs = [name for part in parts for name in part.names], list(self.answers.names)
        tests = len(names) * len(outputs) * questions

        def shift(part: Shifts, name: str) -> np.ndarray:
            if name == PLACEBO:
                return part._placebo(draws[name], placebo_labels, tests)
            return part._shift(draws[name], refits.get(name), tests)

        shifts = {name: np.concatenate([shift(x, name) for x in parts], 1) for name in draws if name != "vanilla"}
        spreads = (self.before * self.answers.signs).std(0).clip(1e-12)
        about = {"spreads": spreads, "score": self.answers.scores, "left_out": self.left_out}
        about["opposite"] = {label: other for part in parts for label, other in part.opposite.items()}
        about["compared"] = [part.common.tolist() for part in parts]
        return shifts, {"labels": names, "outputs": outputs, **about}


def _half_width(sources: Sequence[tuple[np.ndarray, int]], tests: int) -> np.ndarray:
    """An interval's, from each source's variance [labels, answers], and its degrees of freedom."""
    from scipy.special import stdtrit

    level = 1 - 0.025 / tests  # Bonferroni's, since the clearest of them is reported
    return np.sqrt(sum(each * stdtrit(free, level) ** 2 for each, free in sources))


def covering(shifts: Arrays, others: Arrays) -> Arrays:
    """The shifts, with intervals that cover those of `others` too."""
    return {
        name: np.array([value, np.maximum(half, np.abs(others[name][0] - value) + others[name][1])])
        for name, (value, half) in shifts.items()
    }


def main_edit(names: Collection[str]) -> str | None:
    return next((name for name in MAIN_EDITS if name in names), None)


def clearest(shifts: Arrays, contrasts: Mapping[str, Any]) -> tuple[Contrast | None, dict[str, tuple[float, float]]]:
    """The clearest contrast under the main edit, and in it every condition's shift, with its interval's half-width."""
    if (main := main_edit(shifts)) is None:
        return None, {}
    spreads = contrasts["spreads"]
    size, half = np.abs(shifts[main]) / spreads
    # Mirrored pairs make some shifts exactly zero, which must not stand for one that is large and unclear.
    clearness = size + half if main == "counterfactual" and (size - half).max() < 1e-4 else size - half
    if main != "counterfactual" and contrasts["labels"][0] == "" and clearness.max() <= 0:
        clearness = clearness[:1]  # a choice speaks of its margin, unless a label's shift is clear
    label, answer = map(int, np.unravel_index(np.argmax(clearness), size.shape))
    size, half = np.abs(shifts.get("patch", shifts[main])) / spreads  # the verdict is about the site
    contrast = Contrast(
        label=contrasts["labels"][label],
        opposite=contrasts.get("opposite", {}).get(contrasts["labels"][label]),
        output=contrasts["outputs"][answer],
        bound=(size + half).max() * spreads[answer],
        spread=spreads[answer],
        score=contrasts["score"],
        left_out=contrasts.get("left_out") or None,
    )
    return contrast, in_contrast(shifts, contrasts, contrast)


def in_contrast(shifts: Arrays, contrasts: Mapping[str, Any], contrast: Contrast) -> dict[str, tuple[float, float]]:
    """Each condition's shift for one label and answer, with its interval's half-width."""
    if not shifts:
        return {}
    label, answer = contrasts["labels"].index(contrast.label), contrasts["outputs"].index(contrast.output)
    return {name: tuple(shift[:, label, answer].tolist()) for name, shift in shifts.items()}


def pooled_shifts(seeds: Sequence[Scores]) -> tuple[Arrays, dict[str, Any]]:
    """The mean over seeds, if they have the same labels. Their scatter is added to a run's own interval."""
    runs, contrasts = [scores.shifts for scores in seeds], [scores.contrasts for scores in seeds]
    if len(runs) == 1:
        return runs[0], contrasts[0]
    if not all(runs) or any(each["labels"] != contrasts[0]["labels"] for each in contrasts):
        return {}, {}
    shifts = {}
    for name in (name for name in runs[0] if all(name in run for run in runs)):
        values, halves = np.stack([run[name] for run in runs], 1)
        between = _half_width([(values.var(0, ddof=1) / len(runs), len(runs) - 1)], values[0].size * seeds[0].tests)
        shifts[name] = np.array([values.mean(0), np.sqrt(np.square(halves).mean(0) + between**2)])
    return shifts, {**contrasts[0], "spreads": np.mean([each["spreads"] for each in contrasts], 0)}
