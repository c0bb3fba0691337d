"""Writing `predict`'s output as a table with a row for each token."""

from pathlib import Path

import numpy as np
import pytorch_lightning as pl

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.models.splits import WHOLE_TEXT
from lightning_amnesic.reporting.table import Table, to_csv
from lightning_amnesic.runtime.files import write_atomically

_COLUMNS = ["sentence", "position", "word", "piece", "label", "gold", "before", "after"]


class PredictionWriter(pl.Callback):
    """Writes the predictions before and after erasure as CSV in the corpus's order."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def on_predict_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        task = trainer.datamodule.bound.task  # type: ignore[attr-defined]
        require(task.prediction, f"{task.backbone.name} gives scores or spans, which `predict` cannot list. Use `run`.")

    def on_predict_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        assert isinstance(pl_module, AmnesicModule)
        data, tallies = pl_module.data, pl_module.finish_scoring()
        if not trainer.is_global_zero:
            return
        split, answers = data.units, np.array([tally.predictions for tally in tallies.values()]).T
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
            outputs = [data.task.name_of(int(i), sentence) if i >= 0 else "" for i in indices]
            rows.append([str(tokens.sentences[place] + 1), position, " ".join(words[span]), piece, label, *outputs])
        write_atomically(self.path, to_csv(Table("Predictions", _COLUMNS, rows)))
