"""What the tasks share whose scored tokens follow the text: a prompt's answers, or the model's reply to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_amnesic.data.no_label import blank
from lightning_amnesic.data.positions import LAST
from lightning_amnesic.models.splits import WHOLE_TEXT, Split
from lightning_amnesic.models.tokenising.alignment import Pieces


def continued(prompt: Pieces, ids: np.ndarray, room: int) -> tuple[Pieces, np.ndarray]:
    """The prompt with `ids` after it as one more word, which has no label; and true at those [n].

    A prompt of over `room` pieces loses its beginning.
    """
    prompt, sentence, count = prompt.only(slice(max(len(prompt) - room, 0), None)), prompt.sentence, len(ids)
    last, no = len(sentence.words) - 1, np.zeros(count, bool)
    word, none = np.full(count, last + 1), blank(count, prompt.labels)
    added = {"ids": ids, "words": word, "until": word, "labels": none, "word_labels": none}
    added |= {"bare": no, "in_labelled": no}
    arrays: dict[str, Any] = {name: np.concatenate([getattr(prompt, name), x]) for name, x in added.items()}
    sentence = replace(sentence, words=[*sentence.words, ""], positions={**sentence.positions, LAST: [last]})
    return replace(prompt, sentence=sentence, **arrays), arrays["words"] > last


def one_row_each(scored: Split, target: int) -> Split:
    """A row that stands for each whole sentence, with the same `target` for all."""
    parts = []
    for part in scored.parts:
        first = np.sort(np.unique(part.tokens.sentences, return_index=True)[1])
        whole = np.full(len(first), WHOLE_TEXT)
        tokens = replace(part.tokens[first], targets=np.full(len(first), target), words=whole, pieces=whole)
        parts.append(replace(part, rows=part.rows[first], tokens=tokens))
    return replace(scored, parts=parts)
