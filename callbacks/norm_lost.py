"""A worked custom callback: how much shorter does erasure make the vectors?"""

from typing import Any

import pytorch_lightning as pl
import torch

from lightning_amnesic import AmnesicModule


class NormLost(pl.Callback):
    """In `amnesic test`, logs `amnesic/norm_lost`: the share of the vectors' summed length that erasure takes away.

    A decoder's confidence follows the length of its input, so a large share can explain a rise in KL by itself.
    """

    def on_test_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.lengths = torch.zeros(2, dtype=torch.float64, device=pl_module.device)

    def on_test_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        # A study's Trainers also run other modules, which score many erasers at once.
        if isinstance(pl_module, AmnesicModule) and pl_module.eraser is not None:
            before = pl_module.site_vectors(batch)
            self.lengths += torch.stack([before, pl_module.eraser(before)]).norm(dim=-1).sum(1)

    def on_test_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Ranks see different tokens, so add up their sums; a mean of their ratios would be wrong.
        before, after = trainer.strategy.reduce(self.lengths, reduce_op="sum")
        if before > 0:
            pl_module.log("amnesic/norm_lost", float(1 - after / before), sync_dist=True)
