"""CEBaB's rewritten reviews and the SST-2 DistilBERT: `python -m benchmarks.counterfactuals.cebab FOLDER`.

The folder has edited.csv and dev.csv, each with `text`, a column for each aspect, and `ASPECT_pair`.
"""

import argparse
import logging
from pathlib import Path

import pandas as pd
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import RunResult

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ASPECTS = ("food", "service", "ambiance", "noise")


@torch.no_grad()
def truth(folder: Path, aspect: str) -> float:
    """By plain transformers: the mean over reviews of the difference in the log-odds of POSITIVE within each."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    rows = pd.read_csv(folder / "dev.csv").dropna(subset=[aspect, f"{aspect}_pair"])
    rows["odds"] = [float(model(**tokenizer(text, return_tensors="pt")).logits.diff()) for text in rows.text]
    means = rows.pivot_table("odds", f"{aspect}_pair", aspect).dropna()
    return float((means.Positive - means.Negative).mean())


def study(folder: Path, aspect: str, layer: int | str) -> RunResult:
    return lightning_amnesic.run(
        MODEL,
        folder / "edited.csv",
        folder / "dev.csv",
        property=aspect,
        pair=f"{aspect}_pair",
        layer=layer,
        edit_at="labelled" if layer == "head" else "scored",
        method="leace",
        controls=[],
        audit=False,
        precision="float32",
        trainer={"enable_progress_bar": False},
    )


def _shift(result: RunResult, name: str) -> str:
    low, high = result.conditions[name].log_odds_interval or (0, 0)
    return f"{result.conditions[name].log_odds:.3f} ({low:.2f} to {high:.2f})"


def _share(result: RunResult, name: str) -> str:
    share = (result.shares or {}).get(name)
    return f"{share.share:.0%} ({share.share_interval[0]:.0%} to {share.share_interval[1]:.0%})" if share else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layer", type=int, default=4, help="The inner layer, at which the pooled token is edited.")
    arguments = parser.parse_args()
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    print("| Aspect | Pairs | Plain | Counterfactual | Patch | Swap | Inner patch's share | Inner swap's share |")
    for aspect in ASPECTS:
        head, inner = (study(arguments.folder, aspect, layer) for layer in ("head", arguments.layer))
        shifts = (_shift(head, name) for name in ("counterfactual", "patch", "swap"))
        cells = aspect, head.sizes and head.sizes.sentences, f"{truth(arguments.folder, aspect):.3f}", *shifts
        print("|", " | ".join(map(str, (*cells, _share(inner, "patch"), _share(inner, "swap")))), "|", flush=True)


if __name__ == "__main__":
    main()
