"""From a question's tallies to its `Scores`: what is resampled together, the log-odds shifts, and the subgroups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from lightning_amnesic.data import Sentence
from lightning_amnesic.data.breakdown import NO_VALUE
from lightning_amnesic.data.copies import clusters
from lightning_amnesic.data.no_label import NO_LABEL
from lightning_amnesic.data.numbers import is_number
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stats.log_odds import Pairing, Shifts, covering, main_edit
from lightning_amnesic.stats.placebo import NAME as PLACEBO
from lightning_amnesic.stats.scores import Arrays, Scores, Tally
from lightning_amnesic.stats.shares import LINKS, gap_name
from lightning_amnesic.studies.evaluation import Scored
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.tasks.units import group_numbers, repeated_rows

_WITH_RATES = ("vanilla", "amnesic", "leace", "held", "swap", "counterfactual")


def scores_of(question: Question, scored: Mapping[str, Scored], tests: int) -> Scores:
    data, measures = question.data, list(question.data.task.measures.values())
    sentences, first_units, sizes = np.unique(data.units.tokens.sentences, return_index=True, return_counts=True)
    columns, repeats = [x.name for x in measures if x.of_means is None], repeated_rows(data.units, data.corpus.by)

    def sums(tallies: Sequence[Tally]) -> np.ndarray:
        return np.array([np.column_stack([tally.by_sentence[name] for name in columns]) for tally in tallies])

    def shifts_on(units: np.ndarray) -> tuple[Arrays, dict[str, Any]]:
        shifts, contrasts = shifts_of(question, scored, units, tests)
        if shifts and repeats[units].any():
            once, its_contrasts = shifts_of(question, scored, units & ~repeats, tests)
            shifts = covering(shifts, once) if its_contrasts.get("compared") == contrasts["compared"] else shifts
        return shifts, contrasts

    shifts, contrasts = shifts_on(np.ones_like(repeats))
    scores = Scores(
        units=_unit_hashes(data.corpus.dev)[sentences],
        sizes=sizes,
        measures=measures,
        sums={name: _as_sample(sums(each.tallies), each) for name, each in scored.items() if not each.draws.scored_as},
        refits={name: sums(each.refits) for name, each in scored.items() if each.refits},
        repeats=repeats[first_units] if repeats.any() else None,
        shifts=shifts,
        contrasts=contrasts,
        tests=tests,
    )
    if not data.corpus.by:
        return scores
    scores = _with_subgroups(scores, data, scored)
    codes = np.asarray(scores.codes)[np.searchsorted(sentences, data.units.tokens.sentences)]
    for code in range(len(scores.values)) if shifts else ():
        own, its_contrasts = shifts_on(codes == code)
        if its_contrasts.get("compared") == contrasts["compared"]:  # a shift compares labels, so it needs the same ones
            scores.subgroup_shifts.update({f"{code} {name}": own[name] for name in own if name in scored})
    return scores


def _as_sample(draws: np.ndarray, scored: Scored) -> np.ndarray:
    """Draws that are all there are have no scatter to add to an interval, so they count as one."""
    return draws.mean(0, keepdims=True) if scored.draws.exhaustive else draws


def _unit_hashes(sentences: Sequence[Sentence]) -> np.ndarray:
    """[sentences], from the words alone. A group, or a text with its copies, has its first sentence's."""
    seen: Counter[str] = Counter()
    hashes: dict[int, int] = {}
    firsts = clusters([each.words for each in sentences], [each.group for each in sentences])
    for first in dict.fromkeys(firsts):
        seen[text := "\n".join(sentences[first].words)] += 1
        hashes[first] = xxh3_64_intdigest(text.encode(), seen[text])
    return np.array([hashes[first] for first in firsts], np.uint64)


def shifts_of(
    question: Question, scored: Mapping[str, Scored], units: np.ndarray | slice, tests: int = 1
) -> tuple[Arrays, dict[str, Any]]:
    """The shifts in log-odds on some of the units."""
    data, label, paired = question.data, question.label, None
    if data.answers is None or main_edit(scored) is None:
        return {}, {}
    labels = data.drawn.concept.groups(data.units.tokens.labels)[units]
    if label is not None:
        labels = np.where(labels < 0, labels, labels == label)
    names = question.sample.concept.group_names
    if data.request.counterfactuals:
        versions = data.versions
        texts = np.searchsorted(versions.numbers, data.units.tokens.sentences[units])
        paired = Pairing(label is None and versions.one_way, [versions.words[text] for text in texts])
        if data.corpus.numeric and versions.values_known:  # what matters of a number is the way that it is changed
            labels, names = versions.lowered[texts].astype(np.int64), ["lower", "higher"]
        # Against one label, some of the rest may have no counterfactual that crosses the line.
        labels = np.where(versions.weights(label).sum(0)[texts] > 0, labels, NO_LABEL)
    signs = data.answers.signs
    answers = data.answers._replace(signs=signs if isinstance(signs, int) else signs[units])

    def log_odds(tallies: Sequence[Tally]) -> np.ndarray:
        return np.array([tally.log_odds[units] for tally in tallies], float)

    draws = {name: _as_sample(log_odds(each.tallies), each) for name, each in scored.items()}
    groups = group_numbers(data.units)[units]
    shifts = Shifts(answers, draws["vanilla"][0], labels, names, groups, label is not None, paired)
    refits = {name: log_odds(each.refits) for name, each in scored.items() if each.refits}
    for part, whole in LINKS.items():
        if part in scored and whole in scored and scored[part].draws.weights is not None:
            draws[gap_name(part)] = draws[part] - draws[whole] + draws["vanilla"]
            refits |= {gap_name(part): refits[part] - draws[whole] + draws["vanilla"]} if part in refits else {}
    measured = partial(shifts.measured, refits=refits, questions=tests)
    if (placebo := scored.get(PLACEBO)) is None or (placebo.draws.signs is None and placebo.draws.labels is None):
        return measured({name: each for name, each in draws.items() if name != PLACEBO})
    if (turned := placebo.draws.signs) is not None:
        # Any new word moves the model, so it is the difference from a word of the same class that is turned round.
        same = draws.get("patch_rand", draws["vanilla"])
        return measured(draws | {PLACEBO: same + turned[:, units, None] * (draws[PLACEBO] - same)})
    return measured(draws, placebo_labels=question.sample.concept.groups(np.asarray(placebo.draws.labels)[:, units]))


def _with_subgroups(scores: Scores, data: StudyData, scored: Mapping[str, Scored]) -> Scores:
    """The scores with each sentence's value of `--data.by` and, for a classifier, its counts of each class."""
    numbers, sentence_of = np.unique(data.units.tokens.sentences, return_inverse=True)
    cells = [data.corpus.by[number] for number in numbers]
    numeric = all(is_number(cell) or cell == NO_VALUE for cell in cells)
    values = sorted(set(cells), key=lambda x: (x == NO_VALUE, float(x) if numeric and x != NO_VALUE else 0, x))
    scores = replace(scores, values=values, codes=np.array(list(map(values.index, cells))))
    if (answers := data.answers) is None or answers.predicted is None:
        return scores

    def by_sentence(flags: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(sentence_of, column) for column in flags.T], 1).astype(np.int32)

    single = [name for name in _WITH_RATES if name in scored and len(scored[name].draws.interventions) == 1]
    predicted = {name: answers.predicted(scored[name].tallies[0].log_odds) for name in single}
    scores = replace(scores, classes=answers.names, positives={name: by_sentence(x) for name, x in predicted.items()})
    if (gold := answers.gold) is None:
        return scores
    return replace(scores, gold=by_sentence(gold), hits={name: by_sentence(x & gold) for name, x in predicted.items()})
