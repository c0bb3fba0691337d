"""Streaming sums that torchmetrics adds up over ranks."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_amnesic.encoding.splits import Split
from lightning_amnesic.errors import require

MEASURES = ("accuracy", "kl", "log_likelihood")


class _ExactlyOnce(Metric):
    """Refuses to give a figure unless each of a split's tokens was counted once."""

    full_state_update = False
    seen: Tensor

    def __init__(self, split: Split) -> None:
        super().__init__()
        self.expected = len(split)
        self.sums("seen", dtype=torch.long)

    def sums(self, name: str, *shape: int, dtype: torch.dtype = torch.float64) -> None:
        self.add_state(name, torch.zeros(shape, dtype=dtype), dist_reduce_fx="sum")

    def check(self) -> None:
        require(
            int(self.seen) == self.expected,
            f"The Trainer went through {int(self.seen)} of {self.expected} tokens. Leave out its limit_*_batches "
            "and fast_dev_run settings, and use --data.max_eval_tokens for a shorter run.",
        )


class Scores(_ExactlyOnce):
    """Each condition's `MEASURES`, summed by sentence for the bootstrap, and its correct predictions by label."""

    by_sentence: Tensor
    by_label: Tensor
    predictions: Tensor
    sentence_of: Tensor

    def __init__(self, split: Split, conditions: int, classes: int, predictions_kept: int) -> None:
        super().__init__(split)
        _, sentence_of, self.sizes = np.unique(split.tokens.sentences, return_inverse=True, return_counts=True)
        self.register_buffer("sentence_of", torch.from_numpy(sentence_of), persistent=False)
        self.sums("by_sentence", conditions, len(self.sizes), len(MEASURES))
        self.sums("by_label", conditions, classes)
        self.sums("predictions", min(conditions, predictions_kept), len(split), dtype=torch.long)

    def update(self, places: Tensor, labels: Tensor, measures: Tensor, predictions: Tensor) -> None:
        """Add tokens with their `measures` [conditions, n, 3] and `predictions` [conditions, n]."""
        self.seen += len(places)
        self.by_sentence.index_add_(1, self.sentence_of[places], measures.double())
        self.by_label.index_add_(1, labels.clamp(min=0), measures[..., 0].double() * (labels >= 0))
        self.predictions[:, places] = predictions[: len(self.predictions)]

    def compute(self) -> dict[str, np.ndarray]:
        self.check()
        require(
            self.by_sentence.isfinite().all(),
            "The model gave scores that are not finite. Run with --model.precision float32.",
        )
        # As arrays, since torchmetrics would squeeze a tensor that happens to have one element.
        sums = {name: getattr(self, name).cpu().numpy().copy() for name in ("by_sentence", "by_label", "predictions")}
        return {**sums, "sizes": self.sizes}


class Accuracies(_ExactlyOnce):
    """The accuracy of several predictors on the same tokens."""

    correct: Tensor

    def __init__(self, split: Split, predictors: int) -> None:
        super().__init__(split)
        self.sums("correct", predictors, dtype=torch.long)

    def update(self, hits: Tensor) -> None:
        """Add `hits` [predictors, n]."""
        self.seen += hits.shape[1]
        self.correct += hits.sum(1)

    def compute(self) -> list[float]:
        self.check()
        return [correct / self.expected for correct in self.correct.tolist()]
