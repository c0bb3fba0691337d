"""A language model's own tasks: the piece at a position, or the next one."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lightning_amnesic.data.no_label import blank
from lightning_amnesic.data.positions import LABELLED, SCORED
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.architectures import CAUSAL_LM, MASKED_LM
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces, in_windows
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stats.measures import PERPLEXITY
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import UNSEEN, Terms
from lightning_amnesic.tasks.positions import fitted_positions, scored_pieces, windows_scoring
from lightning_amnesic.tasks.prompts import continued
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import Baseline, Tagging, Task, by_name

# An unmasked model that is right this often is mostly copying its input.
_COPYING = 0.7


class Language(Task):
    scored_on = "words"

    @abstractmethod
    def _predicting(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        """Windows in which the model predicts the `chosen` pieces [n] themselves."""

    def _followed_by(self, prompt: Pieces, ids: np.ndarray, longest: int) -> list[Window]:
        """Windows in which it predicts `ids` after the prompt, which leaves room for the `longest` such answer."""
        return self._predicting(*continued(prompt, ids, self.backbone.limit - prompt.frame.size - longest))

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            not self.request.gold,
            f"Gold answers are for classifiers, and {self.backbone.name} predicts words. Leave out --data.target.",
        )

    def name_of(self, answer: int, sentence: Sentence | None = None) -> str:
        tokenizer = self.backbone.tokenizer
        return tokenizer.decode([answer]).strip() or str(tokenizer.convert_ids_to_tokens(answer))

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging | None:
        """A predicted piece has no context to be tagged in, so it gets the label it most often has in training."""
        pieces = train.targets if self.request.label_of == "predicted" else train.pieces
        rarest_first = Counter(zip(pieces.tolist(), labels, strict=True)).most_common()[::-1]
        how = f"each predicted piece has its commonest label in the training sample, or {UNSEEN} if it has none"
        return Tagging(dict(pair for pair, _ in rarest_first), how)


class MaskedWord(Language):
    name, objective = "masked-lm", MASKED_LM
    terms = Terms(aim="to predict words", measure="word-prediction accuracy", unmasked="non-masked")

    def __init__(self, backbone: Backbone, request: Request) -> None:
        # Words that are picked out for scoring are always hidden, or the model would copy them.
        hides = (request.masked or request.scores_elsewhere()) and backbone.mask_id is not None
        by_kind = hides and request.edit_at == LABELLED
        if by_kind and request.at_head:  # only the mask's own vector reaches the score, so that is the kind to fit on
            request = replace(request, masked=True)
        super().__init__(backbone, request)
        self.scoring_mask = backbone.mask_id if hides else None
        # Unless `edit_at` names the places, an eraser meets only the kind of vector that it was fitted on.
        self._edits_masks = request.masked if by_kind else None
        if request.scores_elsewhere():
            self.terms = self.terms.model_copy(update={"unmasked": ""})

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            self.scoring_mask is not None or not self.request.scores_elsewhere(),
            f"{self.backbone.name} has no mask token to hide a scored word. Drop --data.score_at and --data.foil.",
        )

    def targets(self, pieces: Pieces) -> np.ndarray:
        return pieces.ids

    def windows(self, pieces: Pieces) -> list[Window]:
        return [replace(window, edits_masks=self._edits_masks) for window in super().windows(pieces)]

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        pieces = align(number, sentence)
        return self._predicting(pieces, scored_pieces(self.request, pieces))

    def _predicting(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        windows = windows_scoring(self.backbone, self.request, pieces, pieces.ids, chosen)
        windows = [replace(window, edits_masks=self._edits_masks) for window in windows]
        if self.request.edit_at != SCORED or self.scoring_mask is None:
            return windows
        # Each pass reads one mask, and only that is its scored place.
        alone = [(window, np.arange(len(window.ids)) == place) for window in windows for place in window.read]
        return [replace(window, edit=mask, score=mask, read=np.flatnonzero(mask)) for window, mask in alone]

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        copying = self.scoring_mask is None and vanilla.correct.mean(dtype=float) >= _COPYING
        return super().baseline(units, vanilla)._replace(copying=bool(copying))


class NextToken(Language):
    name, objective = "causal-lm", CAUSAL_LM
    terms = Terms(aim="to predict the next token", measure="next-token accuracy")

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.measures |= by_name(PERPLEXITY)

    def targets(self, pieces: Pieces) -> np.ndarray:
        return np.append(pieces.ids, NOT_SCORED)[1:]

    def windows(self, pieces: Pieces) -> list[Window]:
        pieces = self._relabelled(pieces)
        positions = fitted_positions(self.request, pieces, targets := self.targets(pieces))
        # The last piece predicts nothing in this sentence, but its vector can be fitted on for use elsewhere.
        if not self.request.scores_elsewhere():
            positions = positions._replace(read=targets != NOT_SCORED)
        return in_windows(self.backbone, pieces, targets, positions)

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        pieces = align(number, sentence)
        if self.request.score_at != LABELLED:
            return self._predicting(pieces, scored_pieces(self.request, pieces))
        pieces = self._relabelled(pieces)
        return self._scoring(pieces, scored_pieces(self.request, pieces))

    def _scoring(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        return list(map(_ended, windows_scoring(self.backbone, self.request, pieces, self.targets(pieces), chosen)))

    def _relabelled(self, pieces: Pieces) -> Pieces:
        """With `label_of predicted`, each piece takes the label of the next."""
        if self.request.label_of == "current":
            return pieces
        labels, word_labels = (np.append(x, blank(1, x))[1:] for x in (pieces.labels, pieces.word_labels))
        in_labelled = np.append(pieces.in_labelled, False)[1:]
        return replace(pieces, labels=labels, word_labels=word_labels, in_labelled=in_labelled)

    def _predicting(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        if not chosen.any():
            return []
        end, windows = np.flatnonzero(chosen)[-1] + 1, []
        pieces = self._relabelled(pieces).first(end)
        for window in windows_scoring(self.backbone, self.request, pieces, pieces.ids, chosen[:end]):
            # Each piece is predicted from the place before it, which for the first is the begin token.
            score, targets = np.append(window.score[1:], False), np.append(window.targets[1:], NOT_SCORED)
            edit = window.edit
            if self.request.edit_at == SCORED:
                edit = np.where(window.words < 0, score, np.append(edit[1:], False))
            if score.any():
                shifted = replace(window, targets=targets, edit=edit, score=score, read=np.flatnonzero(score))
                windows.append(_ended(shifted))
        return windows


def _ended(window: Window) -> Window:
    """Nothing after the last scored place can change a score."""
    return window.first(window.read[-1] + 1)
