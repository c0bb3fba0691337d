"""Writing `predict`'s output as a table with a row for each token."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from lightning_amnesic.encoding.splits import WHOLE_TEXT
from lightning_amnesic.errors import require
from lightning_amnesic.files import write_atomically
from lightning_amnesic.no_label import labelled
from lightning_amnesic.reporting.table import Table, to_csv

_COLUMNS = ["sentence", "position", "word", "piece", "label", "gold", "before", "after"]


class PredictionWriter(pl.Callback):
    """Gathers every rank's predictions, and writes them as CSV in the corpus's order."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._found: list[torch.Tensor] = []

    def on_predict_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, *_args: Any, **_kwargs: Any
    ) -> None:
        self._found.append(torch.stack([outputs[name] for name in ("places", "before", "after")], 1).cpu())

    def on_predict_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        data = trainer.datamodule.bound  # type: ignore[attr-defined]
        split = trainer.predict_dataloaders.split  # type: ignore[union-attr]
        found, self._found = data.ranks.join(torch.cat(self._found)).tolist(), []
        require(len(found) == len(split), "The Trainer skipped tokens. Leave out --trainer.limit_predict_batches.")
        if not trainer.is_global_zero:
            return
        tokens, rows = split.tokens, []
        has_label = labelled(tokens.labels)
        for place, before, after in sorted(found, key=lambda x: (tokens.sentences[x[0]], tokens.words[x[0]], x[0])):
            words, span = split.span(place)
            position = piece = ""
            if tokens.words[place] != WHOLE_TEXT:
                position, piece = (
                    str(span.stop),
                    data.backbone.tokenizer.convert_ids_to_tokens(int(tokens.pieces[place])),
                )
            label = data.drawn.concept.name(tokens.labels[place]) if has_label[place] else ""
            outputs = [data.task.output_name(i) if i >= 0 else "" for i in (int(tokens.targets[place]), before, after)]
            rows.append([str(tokens.sentences[place] + 1), position, " ".join(words[span]), piece, label, *outputs])
        write_atomically(self.path, to_csv(Table("Predictions", _COLUMNS, rows)))
