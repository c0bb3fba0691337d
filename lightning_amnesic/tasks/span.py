"""Extractive question answering: the stretch of a context that answers a question."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.text import squad

from lightning_amnesic.data.matching import answer_span
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.architectures import SPAN
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Split
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.models.wrappers import SpanReader
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, F1, LOG_LIKELIHOOD, LOG_ODDS
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import Terms
from lightning_amnesic.tasks.classifiers import TextClass
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import Baseline, by_name

LONGEST_ANSWER = 30
# Bits of a position's token type id, above the model's own: in the context, after a space, or bounding the answer.
_CONTEXT, _SPACED, _START, _END = 2, 4, 8, 16


class Span(TextClass):
    """A text's target is the number of its accepted answers, in the order in which they were met."""

    name, objective, deciding = "span", SPAN, LOG_LIKELIHOOD

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, replace(request, gold=False, spacing="text"))
        self.scored_on, self.prediction = "answers", None
        self.terms = Terms(aim="to find the answer", measure="exact match", heading="Exact match", unit="questions")
        self._accepted: list[Sequence[str]] = []
        self.measures = by_name(
            ACCURACY.computed(lambda outputs, _, targets: self._matches(outputs, targets)[:, 0]),
            F1.computed(lambda outputs, _, targets: self._matches(outputs, targets)[:, 1]),
            LOG_LIKELIHOOD.computed(lambda outputs, *_: _log_likelihood(outputs)),
            CHANGED.computed(self._changed),
        )
        self._read = lru_cache(2)(self._predicted_and_gold)

    def _check_references(self, has_context: bool = True) -> None:
        require(
            self.request.references == "answer" and has_context,
            f'{self.backbone.name} finds an answer in a text. Give --data.text_column "[question, context]", and the '
            "answer's column in --data.answer.",
        )

    def targets(self, pieces: Pieces) -> np.ndarray:
        self._accepted.append(pieces.sentence.references[1:])
        return np.full(len(pieces), len(self._accepted) - 1 if pieces.sentence.references else NOT_SCORED)

    def windows(self, pieces: Pieces) -> list[Window]:
        return [self._marked(window, pieces.sentence) for window in super().windows(pieces)]

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        self._check_references(len(sentence.written()) == 2)
        windows = [self._marked(window, sentence) for window in super().scoring_windows(number, sentence, align)]
        if windows and not windows[0].score.any():
            align.left_out.append((sentence.place, "the answer is past the model's limit, or not in the context"))
            return []
        return windows

    def _marked(self, window: Window, sentence: Sentence) -> Window:
        """A text whose answer was cut off is still fitted on."""
        question, context = sentence.written()[0], sentence.written()[-1]
        places, (low, high) = np.flatnonzero(window.words >= question.words), answer_span(sentence)
        starts, ends = np.array(self.splitter.pieces_of(context.text)[1]).reshape(-1, 2).T
        inside = np.flatnonzero((ends > low) & (starts < high))
        marks = _CONTEXT + _SPACED * _spaced(context.text, starts, ends)
        if has_answer := bool(len(inside)) and inside[-1] < len(places):
            marks[inside[0]] += _START
            marks[inside[-1]] += _END
        types = np.zeros_like(window.ids) if window.types is None else window.types.copy()
        types[places] += marks[: len(places)]
        return replace(window, types=types, score=window.score & has_answer)

    def _spelt(self, ids: Sequence[int], spaced: Sequence[int]) -> str:
        """With the text's own spaces, on which F1 depends, and which a tokenizer's decoding does not keep."""
        edges = sorted({0, *np.flatnonzero(spaced).tolist(), len(ids)})
        words = (self.backbone.tokenizer.decode(ids[low:high]) for low, high in pairwise(edges))
        return " ".join(word.replace(" ", "") for word in words)

    def _as_spelt(self, text: str) -> str:
        ids, offsets = self.splitter.pieces_of(text)
        return self._spelt(ids, _spaced(text, *np.array(offsets).reshape(-1, 2).T).tolist())

    def _predicted_and_gold(self, outputs: Outputs) -> list[list[str]]:
        logits, ids, marks = SpanReader.unpacked(outputs.logits.detach())
        starts, ends = logits.masked_fill((marks & _CONTEXT == 0)[:, None], -torch.inf).unbind(1)
        later = torch.nn.functional.pad(ends, (0, LONGEST_ANSWER - 1), value=-torch.inf).unfold(1, LONGEST_ANSWER, 1)
        best = (starts[..., None] + later).flatten(1).argmax(1)
        first = best // LONGEST_ANSWER
        bounds = torch.stack([first, first + best % LONGEST_ANSWER, *_gold(marks).unbind(1)], 1).view(-1, 2, 2)
        rows = zip(ids.tolist(), (marks & _SPACED).tolist(), bounds.tolist(), strict=True)
        return [[self._spelt(own[a : b + 1], spaced[a : b + 1]) for a, b in both] for own, spaced, both in rows]

    def _matches(self, outputs: Outputs, targets: Tensor) -> Tensor:
        """Exact match and F1 [n, 2], against the best of the accepted answers."""
        pairs = zip(self._read(outputs), targets.tolist(), strict=True)
        scores = [_squad(predicted, (gold, *map(self._as_spelt, self._accepted[i]))) for (predicted, gold), i in pairs]
        return torch.tensor(scores).to(targets.device)

    def _changed(self, outputs: Outputs, unedited: Outputs, targets: Tensor) -> Tensor:
        """A counterfactual may reword the answer itself, and finding that in both texts is no change."""
        pairs = zip(self._read(outputs), self._read(unedited), strict=True)
        changed = [new[0] != old[0] and (new[0], old[0]) != (new[1], old[1]) for new, old in pairs]
        return torch.tensor(changed).to(targets.device)

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        return targets

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return -_log_likelihood(outputs).sum()

    def answers(self, units: Split) -> Answers:
        def log_odds(outputs: Outputs, *_: object) -> Tensor:
            likelihood = _log_likelihood(outputs).clamp(max=-1e-15)
            return (likelihood - (-likelihood.expm1()).log()).float()

        return Answers(["the gold span"], LOG_ODDS.computed(log_odds), by_label=False)

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        return Baseline("whether the answer is found", vanilla.correct > 0)


def _spaced(text: str, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether a space comes before each piece, or begins it."""
    gaps = (text[before : start + 1] for before, start in zip([0, *ends], starts, strict=False))
    return np.array([any(map(str.isspace, gap)) for gap in gaps], np.int64)


def _gold(marks: Tensor) -> Tensor:
    """The answer's first and last position [n, 2]."""
    return torch.stack([(marks & bit).argmax(1) for bit in (_START, _END)], 1)


def _log_likelihood(outputs: Outputs) -> Tensor:
    """Of the gold start and the gold end, each among all positions, as the model was trained."""
    logits, _, marks = SpanReader.unpacked(outputs.logits)
    return logits.double().log_softmax(2).gather(2, _gold(marks)[..., None]).sum((1, 2))


@lru_cache(2**16)
def _squad(predicted: str, accepted: tuple[str, ...]) -> tuple[float, float]:
    scores = squad({"id": "", "prediction_text": predicted}, {"id": "", "answers": {"text": list(accepted)}})
    return float(scores["exact_match"]) / 100, float(scores["f1"]) / 100
