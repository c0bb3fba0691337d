"""How erasure changed the predictions: by label, as examples, and as a confusion of tags."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stored.results import UNSEEN, Confusion, Example, LabelAccuracy
from lightning_amnesic.studies.evaluation import Scored
from lightning_amnesic.tasks.sampling import Sample
from lightning_amnesic.tasks.task import Task

_CONTEXT_WORDS = 8
_MOST_WORDS = 40


def _before_and_after(scored: Mapping[str, Scored]) -> np.ndarray:
    """Predictions [2, n]."""
    return np.array([scored[name].tallies[0].predictions for name in ("vanilla", "amnesic")])


def by_label(data: StudyData, scored: Mapping[str, Scored]) -> dict[str, LabelAccuracy]:
    concept = data.drawn.concept
    groups = concept.groups(data.units.tokens.labels)
    correct = {name: np.mean([x.correct for x in each.tallies], 0, float) for name, each in scored.items()}
    return {
        concept.group_names[group]: LabelAccuracy(
            tokens=count, accuracy={name: float(each[groups == group].mean()) for name, each in correct.items()}
        )
        for group, count in Counter(groups[groups >= 0].tolist()).most_common()
    }


def examples(data: StudyData, scored: Mapping[str, Scored], count: int, seed: int) -> list[Example]:
    """A random draw of the changed predictions, so that they are typical and not the most striking."""
    predictions, split = _before_and_after(scored), data.units
    tokens, drawn = split.tokens, []
    has_label = labelled(tokens.labels)
    for place in np.random.RandomState(seed).permutation(np.flatnonzero(predictions[0] != predictions[1]))[:count]:
        (words, span), (before, after) = split.span(place), predictions[:, place].tolist()
        name = partial(data.task.name_of, sentence=split.sentences[tokens.sentences[place]])
        example = Example(
            left=" ".join(words[max(0, span.start - _CONTEXT_WORDS) : span.start]),
            word=" ".join(words[span][:_MOST_WORDS]),
            right=" ".join(words[span.stop : span.stop + _CONTEXT_WORDS]),
            label=data.scored.concept.name(tokens.labels[place]) if has_label[place] else None,
            gold=name(int(tokens.targets[place]) if tokens.targets[place] >= 0 else before),
            before=name(before),
            after=name(after),
        )
        drawn.append(example)
    return drawn


def confusion(task: Task, sample: Sample, scored: Mapping[str, Scored]) -> Confusion | None:
    predictions = _before_and_after(scored)
    changed = predictions[:, predictions[0] != predictions[1]].T.tolist()
    if not changed:
        return None
    train, names = sample.train.tokens, sample.concept.group_names
    if not (tagging := task.tagging(train, [names[group] for group in sample.concept.groups(train.labels)])):
        return None
    tag_of, how = tagging
    pairs = Counter((tag_of.get(before, UNSEEN), tag_of.get(after, UNSEEN)) for before, after in changed)
    tags = sorted({tag for pair in pairs for tag in pair}, key=lambda tag: (tag == UNSEEN, tag))
    return Confusion(tags=tags, counts=[[pairs[before, after] for after in tags] for before in tags], tagged_by=how)
