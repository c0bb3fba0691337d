"""`--data.by`: every condition on the sentences with each value of a column, and a classifier's gaps between them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from lightning_amnesic.data import Sentence
from lightning_amnesic.data.breakdown import NO_VALUE
from lightning_amnesic.data.copies import clusters
from lightning_amnesic.data.numbers import is_number
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stats.bootstrap import Bootstrap
from lightning_amnesic.stats.resampling import LEAST_UNITS, Resampling, put_rates
from lightning_amnesic.stored.sums import Sums
from lightning_amnesic.studies.scoring import ArmScores

_BEFORE_AND_AFTER = ("vanilla", "amnesic", "leace", "held", "swap")


def unit_hashes(sentences: Sequence[Sentence]) -> np.ndarray:
    """[sentences], from the words alone. A group, or a text with its copies, has its first sentence's."""
    seen: Counter[str] = Counter()
    found: dict[int, int] = {}
    firsts = clusters([each.words for each in sentences], [each.group for each in sentences])
    for first in dict.fromkeys(firsts):
        seen[text := "\n".join(sentences[first].words)] += 1
        found[first] = xxh3_64_intdigest(text.encode(), seen[text])
    return np.array([found[first] for first in firsts], np.uint64)


def with_values(sums: Sums, data: StudyData, scores: ArmScores) -> Sums:
    """The sums with each sentence's value and, for a classifier, its counts of each class."""
    numbers, sentence_of = np.unique(data.units.tokens.sentences, return_inverse=True)
    own = [data.corpus.by[number] for number in numbers]
    numeric = all(is_number(value) or value == NO_VALUE for value in own)
    values = sorted(set(own), key=lambda x: (x == NO_VALUE, float(x) if numeric and x != NO_VALUE else 0, x))
    sums = replace(sums, values=values, codes=np.array(list(map(values.index, own))))
    single = [name for name in _BEFORE_AND_AFTER if len(scores.get(name, ())) == 1]
    chosen = {name: data.task.given(scores[name][0].log_odds) for name in single}
    given = {name: each for name, each in chosen.items() if each is not None}
    if not given or data.answers is None:
        return sums

    def by_sentence(flags: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(sentence_of, column) for column in flags.T], 1).astype(np.int32)

    sums = replace(sums, classes=data.answers.names, positives={name: by_sentence(x) for name, x in given.items()})
    if (gold := data.task.deserved(data.units.tokens.targets)) is None:
        return sums
    return replace(sums, gold=by_sentence(gold), hits={name: by_sentence(x & gold) for name, x in given.items()})


def subgroups(
    sums: Sums, bootstrap_of: Callable[[np.ndarray], Bootstrap], effects: Mapping[str, str], resamples: int, seed: int
) -> dict[str, dict[str, Any]]:
    """The fields of each `Subgroup`. `bootstrap_of` takes a choice of the sums' sentences.

    Gaps are to the first value that has enough of them.
    """
    found: dict[str, dict[str, Any]] = {}
    for code, value in enumerate(sums.values):
        bootstrap = bootstrap_of(rows := np.asarray(sums.codes) == code)
        enough = len(np.unique(sums.units[rows])) >= LEAST_UNITS
        conditions = {
            name: bootstrap.condition(name).model_dump(exclude={"seed_accuracies", "scatter"}) for name in sums.scores
        }
        found[value] = {
            "sentences": int(rows.sum()),
            "tokens": int(sums.sizes[rows].sum()),
            "conditions": {
                name: {key: x for key, x in each.items() if enough or not key.endswith("_interval")}
                for name, each in conditions.items()
            },
            "effects": {a: bootstrap.effect(a, b).model_dump() for a, b in effects.items() if enough},
            "enough": enough,
        }
    against = next((value for value, each in found.items() if each["enough"]), None)
    if sums.positives:
        put_rates(found, Resampling([sums], resamples, seed).rates(sums, against), against)
    return found
