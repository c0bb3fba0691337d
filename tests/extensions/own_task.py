"""A task from outside the package: edit the labelled words, score the piece after them, and rank it too."""

import numpy as np

from lightning_amnesic.stored.results import Terms
from lightning_amnesic.tasks import TASKS
from lightning_amnesic.tasks.language import MaskedWord
from lightning_amnesic.tasks.task import Measure


class FollowingWord(MaskedWord):
    name = "following-word"
    terms = Terms(aim="to predict the following word", measure="accuracy on the following word")
    measures = (*MaskedWord.measures, Measure("reciprocal_rank", low=0, high=1))

    def positions(self, pieces, targets):
        usual = super().positions(pieces, targets)
        return usual._replace(edit=usual.fit, score=np.append(False, usual.fit[:-1]) & ~usual.fit)

    def measure(self, outputs, unerased, targets):
        ranks = (outputs.logits >= outputs.logits.gather(1, targets[:, None])).sum(1)
        return super().measure(outputs, unerased, targets) | {"reciprocal_rank": 1 / ranks}


TASKS.append(FollowingWord)
