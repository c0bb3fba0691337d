"""A worked custom callback: does the selectivity head learn to listen to the label?"""

import pytorch_lightning as pl

from lightning_amnesic import AmnesicModule


class LabelWeight(pl.Callback):
    """In `amnesic run` and `fit`, logs the norm of the head's weights on the label's embedding after each epoch.

    The key is `label_weight/given`, or `label_weight/withheld` for the head that is not told the label.
    """

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if isinstance(pl_module, AmnesicModule) and (head := pl_module.concat) is not None:
            # Every rank holds the same weights, so their mean is any one's.
            key = f"label_weight/{'withheld' if head.withheld else 'given'}"
            pl_module.log(key, head.new.detach().norm(), sync_dist=True)
