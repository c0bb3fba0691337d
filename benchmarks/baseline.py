"""The plain way to do each step, as the paper's released scripts do it."""

from typing import Any

import numpy as np
import scipy.linalg
import torch
from sklearn.linear_model import SGDClassifier

from lightning_amnesic.models.splits import Shard

MASKED_COPIES = 8


@torch.no_grad()
def encode(model: Any, shard: Shard) -> torch.Tensor:
    """Float32, a sentence a pass (masked: eight copies a pass), with vocabulary logits at every position."""

    def forward(ids: torch.Tensor) -> torch.Tensor:
        vectors = model.base_model(ids)[0]
        vectors = model.cls.predictions.transform(vectors) if hasattr(model, "cls") else vectors
        model.get_output_embeddings()(vectors)
        return vectors

    found, mask_id = [], shard.mask_id
    for window in shard.windows:
        ids = torch.from_numpy(window.ids).to(model.device)
        if mask_id is None:
            found.append(forward(ids[None])[0, window.read])
            continue
        for positions in torch.arange(1, len(ids) - 1).split(MASKED_COPIES):
            copies, rows = ids.repeat(len(positions), 1), torch.arange(len(positions))
            copies[rows, positions] = mask_id
            found.append(forward(copies)[rows, positions])
    return torch.cat(found)


def inlp(x: np.ndarray, y: np.ndarray, dev_x: np.ndarray, dev_y: np.ndarray) -> np.ndarray:
    """scikit-learn's SGD on projected float64 copies, to within a point of the majority. Returns the projection."""
    x, dev_x = x.astype(np.float64), dev_x.astype(np.float64)
    majority, projection, weights = np.bincount(dev_y).max() / len(dev_y), np.eye(x.shape[1]), []
    while True:
        probe = SGDClassifier("log_loss", early_stopping=True, n_jobs=torch.get_num_threads(), random_state=0)
        accuracy = probe.fit(x @ projection, y).score(dev_x @ projection, dev_y)
        weights.append(probe.coef_)
        basis = scipy.linalg.orth(np.vstack(weights).T)
        projection = np.eye(x.shape[1]) - basis @ basis.T
        if accuracy <= majority + 0.01 or basis.shape[1] == x.shape[1]:
            return projection
