"""Streaming sums that torchmetrics adds up over ranks."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_amnesic.errors import require
from lightning_amnesic.lightning.interventions import BatchScorer, RowValues
from lightning_amnesic.models.splits import Split
from lightning_amnesic.runtime.ranks import gather_states
from lightning_amnesic.stats.measures import ACCURACY, Measure
from lightning_amnesic.stats.scores import Tally


def _add_at(sums: Tensor, columns: Tensor, values: Tensor) -> None:
    """`index_add_` along the second axis. On a GPU that one adds in another order each time."""
    sums.transpose(0, 1).index_put_((columns,), values.to(sums.dtype).transpose(0, 1), accumulate=True)


class _ExactlyOnce(Metric):
    """Refuses to give a figure unless each of a split's tokens was counted once."""

    full_state_update = False
    seen: Tensor

    def __init__(self, split: Split) -> None:
        super().__init__(dist_sync_fn=gather_states)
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


class Tallies(_ExactlyOnce):
    """The `Tally` of each of `names`. The first is the unedited model, and those in `predicted` keep predictions."""

    by_sentence: Tensor
    by_unit: Tensor
    predictions: Tensor
    sentence_of: Tensor
    unit_of: Tensor

    def __init__(
        self, scorer: BatchScorer, split: Split, units: Split, names: Sequence[str], predicted: Collection[str]
    ) -> None:
        super().__init__(split)
        self.task, self.measures, self.names = scorer.task, scorer.measures, names
        self.kept = [i for i, name in enumerate(names) if not i or name in predicted]
        self.columns, self.answers = scorer.columns, scorer.answers
        sentences, sentence_of = np.unique(split.tokens.sentences, return_inverse=True)
        # A unit is a row, or else all the rows of a sentence.
        whole = len(units) < len(split)
        unit_of = np.argsort(units.tokens.sentences)[sentence_of] if whole else np.arange(len(split))
        self.register_buffer("sentence_of", torch.from_numpy(sentence_of), persistent=False)
        self.register_buffer("unit_of", torch.from_numpy(unit_of), persistent=False)
        self.sums("by_sentence", len(names), len(sentences), scorer.widths[0])
        columns = self.task.measures[ACCURACY.name].columns + scorer.widths[1]  # accuracy, and then the log-odds
        self.sums("by_unit", len(names), len(units), columns, dtype=torch.float64 if whole else torch.float32)
        self.sums("predictions", len(self.kept), len(units), scorer.widths[2])

    def update(self, places: Tensor, values: RowValues) -> None:
        self.seen += len(places)
        units = self.unit_of[places]
        _add_at(self.by_sentence, self.sentence_of[places], values.measures)
        _add_at(self.by_unit, units, torch.cat([values.measures[..., self.columns[ACCURACY.name]], values.log_odds], 2))
        _add_at(self.predictions, units, torch.stack([values.predictions[i] for i in self.kept]))

    def compute(self) -> dict[str, Tally]:
        self.check()
        require(
            self.by_sentence.isfinite().all(),
            "The model gave scores that are not finite. Run with --model.precision float32.",
        )
        # As arrays, since torchmetrics would squeeze a tensor that happens to have one element.
        sums, by_unit, kept = (x.cpu().numpy().copy() for x in (self.by_sentence, self.by_unit, self.predictions))
        by_sentence = {x.name: x.at_units(sums[..., self.columns[x.name]]) for x in self.measures}
        accuracy, prediction = self.task.measures[ACCURACY.name], self.task.prediction
        correct, log_odds = np.split(by_unit, [accuracy.columns], 2)
        if self.answers and self.answers.log_odds.of_sums:
            log_odds = self.answers.log_odds.at_units(log_odds)
        correct, log_odds = accuracy.at_units(correct).astype(np.float32), log_odds.astype(np.float32)
        kept = prediction.at_units(kept) if prediction else kept[..., 0]
        predictions = dict(zip(self.kept, kept.astype(np.int64), strict=True))
        return {
            name: Tally({key: x[i] for key, x in by_sentence.items()}, correct[i], log_odds[i], predictions.get(i))
            for i, name in enumerate(self.names)
        }


class Accuracies(_ExactlyOnce):
    """A task's `accuracy` under each of `count` conditions. Unless it is of the `whole` split, rows may be missing."""

    by_sentence: Tensor
    sentence_of: Tensor

    def __init__(self, accuracy: Measure, split: Split, count: int, whole: bool = True) -> None:
        super().__init__(split)
        self.accuracy, self.whole = accuracy, whole
        sentences, sentence_of = np.unique(split.tokens.sentences, return_inverse=True)
        self.register_buffer("sentence_of", torch.from_numpy(sentence_of), persistent=False)
        # The last row counts each sentence's positions.
        self.sums("by_sentence", count + 1, len(sentences), accuracy.columns)

    def update(self, places: Tensor, values: Tensor) -> None:
        """Add the accuracy's values [count, n, columns] at some places [n]."""
        self.seen += len(places)
        counted = torch.cat([values, values.new_ones(1, *values.shape[1:])])
        _add_at(self.by_sentence, self.sentence_of[places], counted)

    def compute(self) -> np.ndarray:
        if self.whole:
            self.check()
        sums = self.by_sentence.cpu().numpy()
        units = np.count_nonzero(sums[-1, :, 0]) if self.accuracy.of_sums else sums[-1].sum()
        return self.accuracy.at_units(sums[:-1]).sum(1) / max(units, 1)


class Totals(_ExactlyOnce):
    """Any sums over a split's tokens."""

    totals: Tensor

    def __init__(self, split: Split, *shape: int) -> None:
        super().__init__(split)
        self.sums("totals", *shape)

    def update(self, tokens: int, sums: Tensor | float = 0.0) -> None:
        self.seen += tokens
        self.totals += sums

    def compute(self) -> np.ndarray:
        self.check()
        return self.totals.cpu().numpy().copy()
