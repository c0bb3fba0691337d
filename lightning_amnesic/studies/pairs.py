"""The texts whose counterfactuals move the model most."""

import numpy as np

from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.rewording import marked
from lightning_amnesic.stats.measures import LOG_LIKELIHOOD
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Pair
from lightning_amnesic.studies.findings import Conclusion


def moved_most(conclusion: Conclusion, count: int) -> list[Pair] | None:
    """By the contrast's log-odds or, without one, by log-likelihood. A pair is shown once, in its larger direction."""
    data, scored, contrast = conclusion.question.data, conclusion.scored, conclusion.finding.contrast
    if "counterfactual" not in scored or (not contrast and LOG_LIKELIHOOD.name not in data.task.measures):
        return None
    numbers = data.units.tokens.sentences if contrast else np.array(data.versions.numbers)

    def values(tally: Tally) -> np.ndarray:
        if contrast and data.answers:
            return (tally.log_odds * data.answers.signs)[:, list(data.answers.names).index(contrast.output)]
        return tally.by_sentence[LOG_LIKELIHOOD.name]

    before, after = values(scored["vanilla"].tallies[0]), np.array(list(map(values, scored["counterfactual"].by_slot)))
    pairs: dict[str | None, Pair] = {}
    for slot, unit in zip(
        *np.unravel_index(np.argsort(-abs(after - before), None, "stable"), after.shape), strict=True
    ):
        sentence, versions = data.corpus.dev[numbers[unit]], data.versions.of_text[numbers[unit]]
        if len(pairs) == count:
            break
        if slot < len(versions) and sentence.pair not in pairs:
            pairs[sentence.pair] = Pair(
                text=marked(sentence, versions[slot].sentence),
                changed=marked(versions[slot].sentence, sentence),
                value=value_of(sentence),
                changed_value=versions[slot].value,
                before=before[unit],
                after=after[slot, unit],
            )
    return list(pairs.values()) or None
