"""What an evaluation leaves behind. Every figure and interval in a result is computed from `Scores`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.stats.measures import LOG_LIKELIHOOD, MEASURES, PERPLEXITY, Measure

Arrays = dict[str, np.ndarray]


class Written(NamedTuple):
    """A generated reply, with its `fluency` and the judge's `scores`."""

    tokens: tuple[int, ...]
    fluency: float
    scores: Sequence[float]


class Tally(NamedTuple):
    """One draw of one condition, over the evaluation data.

    Attributes:
        by_sentence: Each measure's sums [sentences].
        correct: The accuracy of each unit [units].
        log_odds: [units, answers]. It has no columns unless the task has few answers.
        predictions: Each unit's [units], if they were asked for.
        replies: By the sentence's number, if they were generated.
    """

    by_sentence: Arrays
    correct: np.ndarray
    log_odds: np.ndarray
    predictions: np.ndarray | None = None
    replies: Mapping[int, Written] | None = None

    @classmethod
    def mixed(cls, tallies: Sequence["Tally"], weights: np.ndarray, sentences: np.ndarray) -> "Tally":
        """The mean under `weights` [tallies, sentences], given each unit's place in `sentences` [units]."""
        by_unit, by_sentence = weights[:, sentences], {}
        for name in tallies[0].by_sentence:
            by_sentence[name] = (weights * [each.by_sentence[name] for each in tallies]).sum(0)
        correct, log_odds = by_unit * [x.correct for x in tallies], by_unit[..., None] * [x.log_odds for x in tallies]
        return cls(by_sentence, correct.sum(0), log_odds.sum(0))


@dataclass(frozen=True)
class Scores:
    """One question's scores in one run, for n evaluation sentences. They hold no text.

    Attributes:
        units: A hash [n] of what is resampled: the sentence with its copies, or its group. It is the same for any model
            and seed.
        sizes: How many tokens, texts or items [n] were scored in each sentence.
        measures: What was measured. The m that have no `of_means` are the columns of `sums`.
        sums: For each condition, the sums [draws, n, m].
        refits: For the swap, the sums [refits, n, m] as if it had been fitted on fresh samples.
        repeats: Whether each sentence [n] repeats an earlier one, if any does.
        values: The subgroups, which are the values of `--data.by`.
        codes: Each sentence's place [n] among them.
        classes: A classifier's c classes, whose rates are compared between subgroups.
        gold: How many of a sentence's units [n, c] have each class as their gold answer.
        positives: For each erasure, how many [n, c] are predicted to have it.
        hits: And how many [n, c] are rightly predicted to have it.
        shifts: For each condition, the shift in log-odds and its interval's half-width [2, labels, answers].
        contrasts: The names of those `labels` and `outputs`, the outputs' `spreads`, whether they are a `score`, the
            share of units that are `left_out`, the numbers of the labels that are `compared`, and the
            `opposite` of one of two.
        subgroup_shifts: The same within the subgroups that have all those labels, under `CODE CONDITION`.
        tests: For how many such questions its effects' intervals are corrected.
    """

    units: np.ndarray
    sizes: np.ndarray
    measures: Sequence[Measure]
    sums: Arrays
    refits: Arrays = field(default_factory=dict)
    repeats: np.ndarray | None = None
    values: Sequence[str] = ()
    codes: np.ndarray | None = None
    classes: Sequence[str] = ()
    gold: np.ndarray | None = None
    positives: Arrays = field(default_factory=dict)
    hits: Arrays = field(default_factory=dict)
    shifts: Arrays = field(default_factory=dict)
    contrasts: dict[str, Any] = field(default_factory=dict)
    subgroup_shifts: Arrays = field(default_factory=dict)
    tests: int = 1

    @property
    def columns(self) -> list[str]:
        return [measure.name for measure in self.measures if measure.of_means is None]

    def means(self, sums: np.ndarray) -> np.ndarray:
        """Each draw's means [draws, m], from its sums [draws, n, m]."""
        return sums.sum(1) / self.sizes.sum()

    def where(self, kept: np.ndarray) -> "Scores":
        """The sentences for which `kept` [n] is true."""
        changes: dict[str, Any] = {}
        for name in ("units", "sizes", "repeats", "codes", "gold"):
            changes[name] = None if (values := getattr(self, name)) is None else values[kept]
        for name in ("sums", "refits", "positives", "hits"):
            changes[name] = {key: values[..., kept, :] for key, values in getattr(self, name).items()}
        return replace(self, **changes)

    def subgroup(self, value: str) -> "Scores":
        code = self.values.index(value)
        keys = (key.partition(" ") for key in self.subgroup_shifts)
        shifts = {name: self.subgroup_shifts[f"{own} {name}"] for own, _, name in keys if own == str(code)}
        return replace(self.where(np.asarray(self.codes) == code), shifts=shifts)

    def without_copies(self) -> "Scores":
        return self if self.repeats is None else replace(self.where(~self.repeats), repeats=None)

    def to_stored(self) -> dict[str, Any]:
        """As `sums.safetensors` has them: the sums' mean over draws, and of each draw only its overall means."""
        stored = {name: value for name, value in vars(self).items() if name != "sums"}
        return stored | {
            "measures": self.columns,
            "scores": {name: sums.mean(0) for name, sums in self.sums.items()},
            "draws": {name: self.means(sums) for name, sums in self.sums.items() if len(sums) > 1},
            "refits": {name: self.means(sums) for name, sums in self.refits.items()},
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Scores":
        """Each draw's departure from the mean is spread evenly over the sentences, which keeps its overall means."""
        rest = dict(stored)
        names, mean, draws, refits = (rest.pop(key) for key in ("measures", "scores", "draws", "refits"))

        def spread(name: str, means: np.ndarray) -> np.ndarray:
            return mean[name] + (means - means.mean(0))[:, None] * stored["sizes"][:, None]

        measures = [MEASURES.get(name) or Measure(name) for name in names]
        return cls(
            measures=measures + [PERPLEXITY] * (LOG_LIKELIHOOD in measures),
            sums={name: spread(name, draws[name]) if name in draws else mean[name][None] for name in mean},
            refits={name: spread(name, means) for name, means in refits.items()},
            **rest,
        )


Run = Mapping[str, Scores]
"""A study's scores under one seed, by the keys of `findings_of`."""
