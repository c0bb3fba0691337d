"""The verdicts on CEBaB's aspects, with pairs and without: `python -m benchmarks.aspects FOLDER`.

The folder has observed.csv, edited.csv and dev.csv. The models are the SST-2 DistilBERT, and the two-layer BERT after
fine-tuning on the edited reviews. The truth is the mean difference within dev.csv's pairs, by plain transformers.
"""

import argparse
import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
import transformers

import lightning_amnesic
from benchmarks.counterfactuals.cebab import ASPECTS, MODEL, truth
from benchmarks.known_answers.models import BASE
from lightning_amnesic import RunResult

CLASSES = ("NEGATIVE", "POSITIVE")
_BATCH, _EPOCHS, _RATE = 32, 2, 3e-4


def fine_tuned(folder: Path, out: str, seed: int) -> str:
    """It never sees the rows of observed.csv, on which it would be too sure."""
    torch.manual_seed(seed)
    rows = pd.read_csv(folder / "edited.csv").dropna(subset=["gold"])
    rows = rows[~rows.text.isin(pd.read_csv(folder / "observed.csv").text)]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(BASE, id2label=dict(enumerate(CLASSES)))
    tokenizer, optimizer = (
        transformers.AutoTokenizer.from_pretrained(BASE),
        torch.optim.AdamW(model.parameters(), _RATE),
    )
    for batch in (rows.iloc[x.tolist()] for _ in range(_EPOCHS) for x in torch.randperm(len(rows)).split(_BATCH)):
        optimizer.zero_grad()
        inputs = tokenizer(list(batch.text), padding=True, return_tensors="pt")
        model.train()(**inputs, labels=torch.tensor(list(map(CLASSES.index, batch.gold)))).loss.backward()
        optimizer.step()
    for each in (model, tokenizer):
        each.save_pretrained(out)
    return out


def studies(model: str, folder: Path, aspect: str) -> list[RunResult]:
    """With the default settings, from dev.csv's pairs and from observed.csv."""
    shared: dict[str, Any] = {"property": aspect, "precision": "float32", "trainer": {"enable_progress_bar": False}}
    paired = lightning_amnesic.run(model, folder / "dev.csv", pair=f"{aspect}_pair", **shared)
    return [paired, lightning_amnesic.run(model, folder / "observed.csv", **shared)]


def _shift(result: RunResult, name: str) -> str:
    low, high = result.conditions[name].log_odds_interval or (0, 0)
    return f"{result.conditions[name].log_odds:.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101], help="One fine-tuned model for each.")
    arguments = parser.parse_args()
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    print(
        "| Model | Aspect | Truth | With pairs | Verdict | Without, beyond gold | In all | Verdict |\n"
        + "|---" * 8
        + "|"
    )
    with TemporaryDirectory() as out:
        tuned = {f"Fine-tuned, {x}": fine_tuned(arguments.folder, f"{out}/{x}", x) for x in arguments.seeds}
        for name, model in {"SST-2": MODEL, **tuned}.items():
            for aspect in ASPECTS:
                paired, observed = studies(model, arguments.folder, aspect)
                cells = [name, aspect, f"{truth(arguments.folder, aspect, model):.2f}", _shift(paired, "patch")]
                cells += [paired.verdict.outcome, _shift(observed, "swap"), _shift(observed, "swap_total")]
                print("|", " | ".join([*cells, observed.verdict.outcome]), "|", flush=True)


if __name__ == "__main__":
    main()
