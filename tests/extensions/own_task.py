"""A task from outside the package: edit the labelled words, score the piece after them, and rank it too."""

import numpy as np

from lightning_amnesic.models.tokenising.alignment import Positions, in_windows
from lightning_amnesic.stats.measures import Measure
from lightning_amnesic.stored.results import Terms
from lightning_amnesic.tasks import TASKS
from lightning_amnesic.tasks.language import MaskedWord


def reciprocal_rank(outputs, unedited, targets):
    return 1 / (outputs.logits >= outputs.logits.gather(1, targets[:, None])).sum(1)


class FollowingWord(MaskedWord):
    name = "following-word"
    terms = Terms(aim="to predict the following word", measure="accuracy on the following word")

    def __init__(self, backbone, request):
        super().__init__(backbone, request)
        self.measures["reciprocal_rank"] = Measure("reciprocal_rank", low=0, high=1, of_rows=reciprocal_rank)

    def windows(self, pieces):
        fit = pieces.in_labelled
        following = np.append(False, fit[:-1]) & ~fit
        return in_windows(self.backbone, pieces, pieces.ids, Positions(fit, fit, following, read=fit | following))


TASKS.append(FollowingWord)
