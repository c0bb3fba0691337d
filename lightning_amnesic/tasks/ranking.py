"""nDCG and MRR, from the scores of rows that each have a query, a document and its relevance."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.retrieval import retrieval_normalized_dcg, retrieval_reciprocal_rank

from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.stats.measures import MRR, MRR_SHARE, NDCG, NDCG_SHARE, QUERIES, Measure

TOP = 10


class Row(NamedTuple):
    query: str
    document: str
    relevance: int


class Pool(NamedTuple):
    """Some rows, with the number [rows] of each one's query and document among the different ones."""

    rows: Sequence[Row]
    queries: np.ndarray
    documents: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Pool":
        sides = (np.array([row[side] for row in rows], object) for side in (0, 1))
        return cls(rows, *(np.unique(texts, return_inverse=True)[1] for texts in sides))

    def table(self, values: np.ndarray, otherwise: float) -> np.ndarray:
        """The rows' values as [queries, documents]."""
        table = np.full((self.queries.max() + 1, self.documents.max() + 1), otherwise, np.float32)
        table[self.queries, self.documents] = values
        return table


Scorer = Callable[[Pool, np.ndarray], np.ndarray]
"""Maps the outputs [rows, width] of a pool's rows to scores [queries, documents]."""


def measures(rows: Sequence[Row], width: int, scorer: Scorer) -> list[Measure]:
    """A text's target is its place in `rows`, which may still grow. Its outputs are `width` wide."""

    def of_rows(outputs: Outputs, _unedited: Outputs, targets: Tensor) -> Tensor:
        return torch.cat([outputs.logits, targets[:, :1]], 1)

    def of_sums(metric: Callable[..., Tensor] | None, sums: np.ndarray, unedited: np.ndarray) -> np.ndarray:
        pool = Pool.of([rows[int(number)] for number in unedited[:, -1]])
        grades = np.array([row.relevance for row in pool.rows])
        shares = (grades > 0) / np.maximum(np.bincount(pool.queries, grades > 0), 1)[pool.queries]
        if metric is None:
            return np.tile(shares, (len(sums), 1))
        relevance = pool.table(grades, 0)
        by_query = (_by_query(metric, scorer(pool, each[:, :-1]), relevance) for each in sums)
        return np.array([each[pool.queries] * shares for each in by_query])

    pairs = (QUERIES, None), (NDCG_SHARE, retrieval_normalized_dcg), (MRR_SHARE, _reciprocal_rank)
    return [*(measure.computed(of_rows, partial(of_sums, metric), width + 1) for measure, metric in pairs), NDCG, MRR]


def _reciprocal_rank(scores: Tensor, grades: Tensor, top_k: int) -> Tensor:
    return retrieval_reciprocal_rank(scores, grades > 0, top_k)


def _by_query(metric: Callable[..., Tensor], scores: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    count, grades = min(TOP, scores.shape[1]), torch.from_numpy(relevance)
    best = torch.from_numpy(scores).topk(count).indices
    ranked = torch.cat([grades.gather(1, best), grades.scatter(1, best, 0).topk(count).values], 1)
    return np.array([_of_ranking(metric, tuple(each)) for each in ranked.long().tolist()])


@cache
def _of_ranking(metric: Callable[..., Tensor], relevance: tuple[int, ...]) -> float:
    """`relevance` is in the order of rank. Few queries differ in it, which spares most calls."""
    return float(metric(torch.arange(len(relevance), 0.0, -1), torch.tensor(relevance), top_k=TOP))
