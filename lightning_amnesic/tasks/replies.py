"""A causal model's reply to a prompt. There is no gold answer, so each edit is set beside the unedited model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.positions import LABELLED
from lightning_amnesic.data.prompts import awaits_reply
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split, Tokens
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.stats.log_odds import Answers
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, FLUENCY, KL, LOG_LIKELIHOOD, LOG_ODDS, REPETITION
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.results import AGREEMENT_TERMS, Terms
from lightning_amnesic.tasks.language import NextToken
from lightning_amnesic.tasks.prompts import one_row_each
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import AGREEMENT, PREDICTION, Baseline, by_name


class Continuation(NextToken):
    """The unedited model's greedy reply is scored token by token, with its own earlier tokens given.

    A unit is a reply. A row's targets are a token of it, and whether that is the first. A sentence that was given no
    `reply` is scored on the first alone, for which nothing need be generated.
    """

    name, scored_on = "continuation", "agreement"
    terms = Terms(aim="to continue a prompt", unit="replies", **AGREEMENT_TERMS)
    long_sentences = "lost their beginning"

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, replace(request, continues=True))
        self.reply_tokens = request.new_tokens
        self.prediction = PREDICTION.computed(lambda outputs, _, targets: outputs.predictions * targets[:, 1])
        self.measures = by_name(
            ACCURACY.computed(_agreeing, lambda sums, _: sums[..., 0] / sums[..., 1].clip(1), 2),
            self.measures[KL.name],
            LOG_LIKELIHOOD.computed(lambda outputs, _, own: outputs.log_probabilities.gather(1, own[:, :1])[:, 0]),
            # Greedy decoding gives another reply exactly if some token of this one is no longer the likeliest.
            replace(self.measures[CHANGED.name], of_sums=lambda sums, _: sums > 0),
        )

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        names_no_target = request.label_of == "current" and not request.scores_elsewhere()
        is_prompt = request.labels_ends or request.awaits_reply or request.wants_replies
        return is_prompt and names_no_target and super().suits(backbone, request)

    def check(self, site: Site) -> None:
        super().check(site)
        require(
            2 * self.reply_tokens <= self.backbone.limit,
            f"{self.backbone.name} takes {self.backbone.limit:,} tokens, which leaves a prompt too little room beside "
            f"a reply of {self.reply_tokens:,}. Lower --max_new_tokens.",
        )

    def targets(self, pieces: Pieces) -> np.ndarray:
        return np.where(pieces.ends_word, AGREEMENT, NOT_SCORED)

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        prompt, reply = align(number, sentence), np.array(sentence.reply or [AGREEMENT])
        if not prompt.in_labelled.any() and (self.request.edit_at == LABELLED or not len(prompt)):
            return []
        if self.request.awaits_reply and not awaits_reply(sentence):
            return []
        # The special tokens that a tokenizer puts after a text are cut off with the reply's last token.
        (window,) = self._followed_by(prompt, reply, self.reply_tokens)
        first = np.arange(len(window.ids)) == window.read[0]
        return [replace(window, targets=np.column_stack([window.targets, first]))]

    def units(self, scored: Split) -> Split:
        return one_row_each(scored, AGREEMENT)

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        tokens, first = targets.unbind(1)
        return torch.stack([torch.where(tokens == AGREEMENT, unedited().predictions, tokens), first], 1)

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return outputs.cross_entropy(targets[:, 0])

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        """Replies that all open alike, as with `<think>`, still say something if they go on differently."""
        baseline = super().baseline(units, vanilla)._replace(target_name="the reply's first token")
        windows = (window for part in units.parts for window in part.shard.windows)
        differ = len({window.targets[window.read].tobytes() for window in windows}) > 1
        return baseline._replace(constant=None) if differ else baseline

    def tagging(self, train: Tokens, labels: Sequence[str]) -> None:
        """The training prompts have no continuation to take a tag from."""


def _agreeing(outputs: Outputs, unedited: Outputs, _targets: Tensor) -> Tensor:
    agrees = outputs.predictions == unedited.predictions
    return torch.stack([agrees, torch.ones_like(agrees)], 1)


class Judged(Continuation):
    """A reply is generated under each condition, and a judge scores it. Its measures have no value at a position."""

    name = "judged-reply"
    terms = Terms(
        aim="for its replies", measure="agreement of the judge's rulings", heading="Agreement", unit="replies"
    )
    deciding = CHANGED

    def __init__(self, backbone: Backbone, request: Request) -> None:
        # A patch is generated from, so even at the output head the two prompts' positions must correspond.
        super().__init__(backbone, replace(request, at_head=False))
        self.judge, self.prediction = request.judge, None
        self.measures = by_name(ACCURACY, CHANGED, FLUENCY, REPETITION)

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return request.judge is not None and super().suits(backbone, request)

    def answers(self, units: Split) -> Answers:
        assert self.judge is not None
        return Answers(self.judge.outputs, LOG_ODDS, scores=not self.judge.classifies)

    def baseline(self, units: Split, vanilla: Tally) -> Baseline:
        scores = vanilla.log_odds
        if not (self.judge and self.judge.classifies):
            return Baseline("the judge's score", scores[:, -1])
        return Baseline("the judge's class", scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0)
