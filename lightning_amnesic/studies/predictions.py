"""How erasure changed the predictions: by gold label, as examples, and as a confusion of tags."""

from collections import Counter

import numpy as np

from lightning_amnesic.encoding.splits import Split
from lightning_amnesic.modules.data import AmnesicDataModule
from lightning_amnesic.results import Confusion, Example, LabelAccuracy
from lightning_amnesic.studies.questions import Question

_CONTEXT_WORDS = 8
_UNSEEN = "(unseen)"


def by_label(data: AmnesicDataModule, question: Question, scored: Split) -> dict[str, LabelAccuracy]:
    if scored.of_texts and not data.labels_whole_texts:
        return {}
    labels = scored.tokens.labels
    return {
        question.sample.classes[label]: LabelAccuracy(
            tokens=count, accuracy={name: float(hits[label] / count) for name, hits in question.by_label.items()}
        )
        for label, count in Counter(labels[labels >= 0].tolist()).most_common()
    }


def examples(
    data: AmnesicDataModule, question: Question, scored: Split, predictions: np.ndarray, count: int, seed: int
) -> list[Example]:
    """A random draw of the changed predictions, so that they are typical and not the most striking."""
    changed = np.flatnonzero(predictions[0] != predictions[1])
    tokens, name, found = scored.tokens, data.backbone.output_name, []
    for place in np.random.RandomState(seed).permutation(changed)[:count]:
        words, at = scored.sentences[tokens.sentences[place]].words, int(tokens.words[place])
        before, after = predictions[:, place].tolist()
        labelled = tokens.labels[place] >= 0 and (data.labels_whole_texts or not scored.of_texts)
        example = Example(
            left=" ".join(words[max(0, at - _CONTEXT_WORDS) : at]),
            word=words[at],
            right=" ".join(words[at + 1 : at + 1 + _CONTEXT_WORDS]),
            label=question.sample.classes[tokens.labels[place]] if labelled else None,
            gold=name(int(tokens.targets[place]) if tokens.targets[place] >= 0 else before),
            before=name(before),
            after=name(after),
        )
        if scored.of_texts:
            example.left, example.word, example.right = "", " ".join(words[: 5 * _CONTEXT_WORDS]), ""
        found.append(example)
    return found


def confusion(data: AmnesicDataModule, question: Question, predictions: np.ndarray) -> Confusion | None:
    """A predicted piece has no context to be tagged in, so it gets the label it most often has in training."""
    changed = predictions[:, predictions[0] != predictions[1]].T.tolist()
    if not changed:
        return None
    if data.backbone.task.endswith("classification"):
        tag_of = {index: data.backbone.output_name(index) for index in np.unique(changed).tolist()}
        tagged_by = "they are the classifier's own classes"
    else:
        train = question.sample.train.tokens
        pieces = train.targets if data.label_of == "predicted" else train.pieces
        rarest_first = Counter(zip(pieces.tolist(), train.labels.tolist(), strict=True)).most_common()[::-1]
        tag_of = {piece: question.sample.classes[label] for (piece, label), _ in rarest_first}
        tagged_by = f"each predicted piece has its commonest label in the training sample, or {_UNSEEN} if it has none"
    pairs = Counter((tag_of.get(before, _UNSEEN), tag_of.get(after, _UNSEEN)) for before, after in changed)
    tags = sorted({tag for pair in pairs for tag in pair}, key=lambda tag: (tag == _UNSEEN, tag))
    return Confusion(
        tags=tags, counts=[[pairs[before, after] for after in tags] for before in tags], tagged_by=tagged_by
    )
