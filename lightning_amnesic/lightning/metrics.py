"""Streaming sums that torchmetrics adds up over ranks."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torchmetrics import Metric

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.errors import require
from lightning_amnesic.models.splits import Split
from lightning_amnesic.tasks.task import Task


def from_every_rank(state: Tensor, group: Any = None) -> list[Tensor]:
    """For states of one shape. torchmetrics' own way first makes each GPU wait while it compares their shapes."""
    gathered = [torch.empty_like(state) for _ in range(distributed.get_world_size(group))]
    distributed.all_gather(gathered, state.contiguous(), group)
    return gathered


def _add_at(sums: Tensor, columns: Tensor, values: Tensor) -> None:
    """`index_add_` along the second axis. On a GPU that one adds in another order each time."""
    sums.transpose(0, 1).index_put_((columns,), values.double().transpose(0, 1), accumulate=True)


class _ExactlyOnce(Metric):
    """Refuses to give a figure unless each of a split's tokens was counted once."""

    full_state_update = False
    seen: Tensor

    def __init__(self, split: Split) -> None:
        super().__init__(dist_sync_fn=from_every_rank)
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


class Scores(NamedTuple):
    """One intervention's sums: each measure's `by_sentence` [sentences], and accuracy's `by_group` of labels.

    `log_odds` [units, answers] has no columns unless the task has few answers.
    """

    by_sentence: dict[str, np.ndarray]
    by_group: np.ndarray
    log_odds: np.ndarray
    predictions: np.ndarray | None = None


def sentence_sizes(split: Split) -> np.ndarray:
    """How many of a task's units [sentences] stand behind each entry of `Scores.by_sentence`."""
    return np.unique(split.tokens.sentences, return_counts=True)[1]


class ScoreSums(_ExactlyOnce):
    """The `Scores` of each of `names`. Only those in `predicted` keep a prediction for each of the task's units."""

    by_sentence: Tensor
    by_group: Tensor
    predictions: Tensor
    log_odds: Tensor
    sentence_of: Tensor
    group_of: Tensor

    def __init__(
        self, task: Task, split: Split, concept: Concept, names: Sequence[str], predicted: Collection[str], answers: int
    ) -> None:
        super().__init__(split)
        self.task, self.names, self.measures = task, names, [measure.name for measure in task.measures]
        self.kept = [i for i, name in enumerate(names) if name in predicted]
        sentences, sentence_of = np.unique(split.tokens.sentences, return_inverse=True)
        units = task.units(split).tokens
        self.unit_sentences, self.unit_groups = (
            np.searchsorted(sentences, units.sentences),
            concept.groups(units.labels),
        )
        self.register_buffer("sentence_of", torch.from_numpy(sentence_of), persistent=False)
        # Column 0 takes the tokens that have no label.
        self.register_buffer("group_of", torch.from_numpy(concept.groups(split.tokens.labels) + 1), persistent=False)
        self.sums("by_sentence", len(names), len(sentences), len(self.measures))
        self.sums("by_group", len(names), len(concept.group_names) + 1)
        self.sums("predictions", len(self.kept), len(split), dtype=torch.long)
        # A column to spare, since ranks cannot add up an empty tensor.
        self.sums("log_odds", len(names), len(split) if answers else 1, answers + 1, dtype=torch.float32)

    def update(self, places: Tensor, measures: Tensor, predictions: Tensor) -> None:
        """Add tokens with their `measures` and log-odds [names, n, columns] and `predictions` [names, n]."""
        self.seen += len(places)
        measures, log_odds = measures.tensor_split([len(self.measures)], 2)
        if log_odds.shape[2]:
            self.log_odds[:, places, 1:] = log_odds
        _add_at(self.by_sentence, self.sentence_of[places], measures)
        _add_at(self.by_group, self.group_of[places], measures[..., self.measures.index("accuracy")])
        for row, i in zip(self.predictions, self.kept, strict=True):
            row[places] = predictions[i]

    def compute(self) -> dict[str, Scores]:
        self.check()
        require(
            self.by_sentence.isfinite().all(),
            "The model gave scores that are not finite. Run with --model.precision float32.",
        )
        # As arrays, since torchmetrics would squeeze a tensor that happens to have one element.
        sums, groups, kept = (x.cpu().numpy().copy() for x in (self.by_sentence, self.by_group, self.predictions))
        log_odds = self.log_odds[..., 1:].cpu().numpy().copy()
        if self.task.by_sentence:
            accuracy = sums[..., self.measures.index("accuracy")]
            log_odds = accuracy[:, self.unit_sentences, None].astype(np.float32)
            accuracy[:] = self.task.hits(accuracy)
            sums[..., self.measures.index("changed")] = accuracy != accuracy[0]
            hits = accuracy[:, self.unit_sentences]
            groups = np.array([np.bincount(self.unit_groups + 1, each, groups.shape[1]) for each in hits])
            kept = (hits[self.kept] == 0).astype(np.int64)
        predictions = dict(zip(self.kept, kept, strict=True))
        return {
            name: Scores(
                dict(zip(self.measures, sums[i].T, strict=True)), groups[i, 1:], log_odds[i], predictions.get(i)
            )
            for i, name in enumerate(self.names)
        }


class Accuracies(_ExactlyOnce):
    """The task's accuracy under each of `count` conditions. Unless it is of the `whole` split, rows may be missing."""

    by_sentence: Tensor
    sentence_of: Tensor

    def __init__(self, task: Task, split: Split, count: int, whole: bool = True) -> None:
        super().__init__(split)
        self.task, self.whole = task, whole
        sentences, sentence_of = np.unique(split.tokens.sentences, return_inverse=True)
        self.register_buffer("sentence_of", torch.from_numpy(sentence_of), persistent=False)
        # The last row counts each sentence's positions.
        self.sums("by_sentence", count + 1, len(sentences))

    def update(self, places: Tensor, accuracies: Tensor) -> None:
        """Add what `Task.accuracy` gave [count, n] at some places [n]."""
        self.seen += len(places)
        counted = torch.cat([accuracies, accuracies.new_ones(1, len(places))])
        _add_at(self.by_sentence, self.sentence_of[places], counted)

    def compute(self) -> np.ndarray:
        if self.whole:
            self.check()
        sums = self.by_sentence.cpu().numpy()
        units = np.count_nonzero(sums[-1]) if self.task.by_sentence else sums[-1].sum()
        return self.task.hits(sums[:-1]).sum(1) / max(units, 1)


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
