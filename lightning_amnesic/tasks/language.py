"""A language model's own tasks: the piece at a position, or the next one."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from torch import Tensor

from lightning_amnesic.data.no_label import blank
from lightning_amnesic.data.positions import LABELLED, SCORED
from lightning_amnesic.data.prompts import awaits_reply
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.architectures import CAUSAL_LM, MASKED_LM
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.splits import Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces, Positions
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stored.results import AGREEMENT_TERMS, UNSEEN, Site, Terms
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import AGREEMENT, Derived, Tagging, Task


def perplexity(means: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.exp(np.minimum(-means["log_likelihood"], 700))  # JSON has no infinity


class Language(Task):
    scored_on = "words"

    @abstractmethod
    def predicting(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        """Windows in which the model predicts the `chosen` pieces [n] themselves."""

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            not self.request.gold,
            f"Gold labels are for classifiers, and {self.backbone.name} predicts words. Leave out --data.target.",
        )

    def output_name(self, index: int) -> str:
        tokenizer = self.backbone.tokenizer
        return tokenizer.decode([index]).strip() or str(tokenizer.convert_ids_to_tokens(index))

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging:
        """A predicted piece has no context to be tagged in, so it gets the label it most often has in training."""
        pieces = train.targets if self.request.label_of == "predicted" else train.pieces
        rarest_first = Counter(zip(pieces.tolist(), labels, strict=True)).most_common()[::-1]
        how = f"each predicted piece has its commonest label in the training sample, or {UNSEEN} if it has none"
        return Tagging(dict(pair for pair, _ in rarest_first), how)


class MaskedWord(Language):
    name, objective, masks = "masked-lm", MASKED_LM, True
    terms = Terms(aim="to predict words", measure="word-prediction accuracy", unmasked="non-masked")

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.terms = self.terms.model_copy(update={"unmasked": ""}) if request.scores_elsewhere() else self.terms

    def targets(self, pieces: Pieces) -> np.ndarray:
        return pieces.ids

    @property
    def scoring_mask(self) -> int | None:
        """Words that are picked out for scoring are always hidden, or the model would copy them."""
        return self.backbone.mask_id if self.request.masked or self.request.scores_elsewhere() else None

    @property
    def edits_masks(self) -> bool | None:
        if self.scoring_mask is None or self.request.edit_at != LABELLED:
            return None
        return self.request.masked

    def at(self, site: Site) -> Task:
        # At the head only the mask's own vector reaches the score, so that is the kind to fit on.
        needs_masks = site == "head" and self.edits_masks is False
        return type(self)(self.backbone, replace(self.request, masked=True)) if needs_masks else self

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            self.scoring_mask is not None or not self.request.scores_elsewhere(),
            f"{self.backbone.name} has no mask token to hide a scored word. Drop --data.score_at and --data.foil.",
        )

    def windows(self, pieces: Pieces) -> list[Window]:
        return [replace(each, edits_masks=self.edits_masks) for each in super().windows(pieces)]

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        pieces = align(number, sentence)
        return self.predicting(pieces, self.chosen(pieces))

    def predicting(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        windows = [replace(each, edits_masks=self.edits_masks) for each in self.framed(pieces, pieces.ids, chosen)]
        if self.request.edit_at != SCORED or self.scoring_mask is None:
            return windows
        # Each pass reads one mask, and only that is its scored place.
        alone = [(each, np.arange(len(each.ids)) == place) for each in windows for place in each.read]
        return [replace(each, edit=mask, score=mask, read=np.flatnonzero(mask)) for each, mask in alone]

    def reaching(self, window: Window, site: Site) -> np.ndarray:
        reaching, masks = super().reaching(window, site), self.deciding(window)
        if self.edits_masks is None:
            return reaching
        if self.edits_masks:
            return reaching & masks
        # A scored piece is in sight while another is masked, and can reach that one through a later block.
        return reaching & (masks.sum() - masks > 0) & (site != self.backbone.depth)

    @property
    def sees_its_targets(self) -> bool:
        return self.scoring_mask is None


class NextToken(Language):
    name, objective, looks_ahead = "causal-lm", CAUSAL_LM, True
    terms = Terms(aim="to predict the next token", measure="next-token accuracy")
    derived: ClassVar[Derived] = MappingProxyType({"perplexity": perplexity})

    def targets(self, pieces: Pieces) -> np.ndarray:
        return np.append(pieces.ids, NOT_SCORED)[1:]

    def positions(self, pieces: Pieces, targets: np.ndarray) -> Positions:
        usual = super().positions(pieces, targets)
        # The last piece predicts nothing in this sentence, but its vector can be fitted on for use elsewhere.
        return usual if self.request.scores_elsewhere() else usual._replace(read=targets != NOT_SCORED)

    def _relabelled(self, pieces: Pieces) -> Pieces:
        if self.request.label_of == "current":
            return pieces
        labels, word_labels = (np.append(x, blank(1, x))[1:] for x in (pieces.labels, pieces.word_labels))
        return replace(
            pieces, labels=labels, word_labels=word_labels, in_labelled=np.append(pieces.in_labelled, False)[1:]
        )

    def windows(self, pieces: Pieces) -> list[Window]:
        return super().windows(self._relabelled(pieces))

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        pieces = align(number, sentence)
        if self.request.score_at != LABELLED:
            return self.predicting(pieces, self.chosen(pieces))
        pieces = self._relabelled(pieces)
        return list(map(_ended, self.framed(pieces, self.targets(pieces), self.chosen(pieces))))

    def predicting(self, pieces: Pieces, chosen: np.ndarray) -> list[Window]:
        if not chosen.any():
            return []
        end, windows = np.flatnonzero(chosen)[-1] + 1, []
        for window in self.framed(self._relabelled(pieces).first(end), pieces.ids[:end], chosen[:end]):
            # Each piece is predicted from the place before it, which for the first is the begin token.
            score, targets = np.append(window.score[1:], False), np.append(window.targets[1:], NOT_SCORED)
            edit = window.edit
            if self.request.edit_at == SCORED:
                edit = np.where(window.words < 0, score, np.append(edit[1:], False))
            if score.any():
                windows.append(
                    _ended(replace(window, targets=targets, edit=edit, score=score, read=np.flatnonzero(score)))
                )
        return windows


def _ended(window: Window) -> Window:
    """Nothing after the last scored place can change a score."""
    return window.first(window.read[-1] + 1)


class Continuation(NextToken):
    """Labels sit on the last words of prompts, or anywhere in a chat that awaits a reply.

    No text follows, so the unerased model's next token is the target.
    """

    name, scored_on, derived = "continuation", "agreement", Task.derived
    continues_prompts = True
    terms = Terms(aim="to continue a prompt", **AGREEMENT_TERMS)

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, replace(request, continues=True))

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        unsaid = request.label_of == "current" and not request.scores_elsewhere()
        return (request.labels_ends or request.awaits_reply) and unsaid and super().suits(backbone, request)

    def targets(self, pieces: Pieces) -> np.ndarray:
        return np.where(pieces.ends_word, AGREEMENT, NOT_SCORED)

    def chosen(self, pieces: Pieces) -> np.ndarray:
        if self.request.awaits_reply:
            return (
                (np.arange(len(pieces)) == len(pieces) - 1) & awaits_reply(pieces.sentence) & pieces.in_labelled.any()
            )
        return pieces.in_labelled

    def resolved(self, targets: Tensor, unerased: Callable[[], Outputs]) -> Tensor:
        return unerased().predictions

    def tagging(self, train: Tokens, labels: Sequence[str]) -> Tagging:
        return Tagging({}, "the training prompts have no continuation to take a tag from")
