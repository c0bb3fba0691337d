"""A language model's own tasks: the piece at a position, or the next one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lightning_amnesic.encoding.alignment import Pieces, Positions
from lightning_amnesic.encoding.architectures import CAUSAL_LM, MASKED_LM
from lightning_amnesic.encoding.splits import Tokens
from lightning_amnesic.encoding.windows import NOT_SCORED, Window
from lightning_amnesic.errors import require
from lightning_amnesic.no_label import blank
from lightning_amnesic.results import UNSEEN, Site, Terms
from lightning_amnesic.tasks.task import Tagging, Task


class _Language(Task):
    scored_on = "words"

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


class MaskedWord(_Language):
    name, objective, masks = "masked-lm", MASKED_LM, True
    terms = Terms(aim="to predict words", measure="word-prediction accuracy", unmasked="non-masked")

    def targets(self, pieces: Pieces) -> np.ndarray:
        return pieces.ids


class NextToken(_Language):
    name, objective, looks_ahead = "causal-lm", CAUSAL_LM, True
    terms = Terms(aim="to predict the next token", measure="next-token accuracy")

    def targets(self, pieces: Pieces) -> np.ndarray:
        return np.append(pieces.ids, NOT_SCORED)[1:]

    def positions(self, pieces: Pieces, targets: np.ndarray) -> Positions:
        # The last piece predicts nothing in this sentence.
        return super().positions(pieces, targets)._replace(read=targets != NOT_SCORED)

    def windows(self, pieces: Pieces) -> list[Window]:
        if self.request.label_of == "predicted":
            pieces = replace(pieces, labels=np.append(pieces.labels, blank(1, pieces.labels))[1:])
        return super().windows(pieces)
