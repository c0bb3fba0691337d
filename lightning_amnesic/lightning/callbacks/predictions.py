"""Writing `predict`'s output as a table with a row for each token."""

from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.errors import require
from lightning_amnesic.models.splits import WHOLE_TEXT
from lightning_amnesic.reporting.table import Table, to_csv
from lightning_amnesic.runtime.files import write_atomically

_COLUMNS = ["sentence", "position", "word", "piece", "label", "gold", "before", "after"]


class PredictionWriter(pl.Callback):
    """Gathers every rank's predictions, and writes them as CSV in the corpus's order."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._found: list[torch.Tensor] = []

    def on_predict_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        task = trainer.datamodule.bound.task  # type: ignore[attr-defined]
        require(task.lists_predictions, f"{task.backbone.name} gives scores, which `predict` cannot list. Use `run`.")

    def on_predict_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, *_args: Any, **_kwargs: Any
    ) -> None:
        answers = outputs.get("margins", torch.stack([outputs["before"], outputs["after"]], 1))
        self._found.append(torch.cat([outputs["places"][:, None].double(), answers.double()], 1).cpu())

    def on_predict_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        data = trainer.datamodule.bound  # type: ignore[attr-defined]
        split = trainer.predict_dataloaders.split  # type: ignore[union-attr]
        found, self._found = data.ranks.join(torch.cat(self._found)), []
        require(len(found) == len(split), "The Trainer skipped tokens. Leave out --trainer.limit_predict_batches.")
        if not trainer.is_global_zero:
            return
        answers = found[found[:, 0].argsort(), 1:].numpy()
        if data.task.by_sentence:
            margins = np.zeros((len(split.sentences), 2))
            np.add.at(margins, split.tokens.sentences, answers)
            split = data.task.units(split)
            answers = data.task.hits(margins[split.tokens.sentences]) == 0
        tokens, rows = split.tokens, []
        has_label = labelled(tokens.labels)
        for place in np.lexsort((tokens.words, tokens.sentences)).tolist():
            words, span = split.span(place)
            position = piece = ""
            if tokens.words[place] != WHOLE_TEXT:
                position = str(span.stop)
            if tokens.pieces[place] != WHOLE_TEXT:
                piece = data.backbone.tokenizer.convert_ids_to_tokens(int(tokens.pieces[place]))
            label = data.drawn.concept.name(tokens.labels[place]) if has_label[place] else ""
            sentence, indices = split.sentences[tokens.sentences[place]], (tokens.targets[place], *answers[place])
            outputs = [data.task.answer(sentence, int(i)) if i >= 0 else "" for i in indices]
            rows.append([str(tokens.sentences[place] + 1), position, " ".join(words[span]), piece, label, *outputs])
        write_atomically(self.path, to_csv(Table("Predictions", _COLUMNS, rows)))
