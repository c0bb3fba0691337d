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
INNER = {"Every token at layer 4": (4, "labelled"), "The pooled token at layer 5": (5, "scored")}


@torch.no_grad()
def truth(folder: Path, aspect: str, name: str = MODEL) -> float:
    """By plain transformers: the mean over reviews of the difference in the log-odds of POSITIVE within each."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = pd.read_csv(folder / "dev.csv").dropna(subset=[aspect, f"{aspect}_pair"])
    rows["odds"] = [float(model(**tokenizer(text, return_tensors="pt")).logits.diff()) for text in rows.text]
    means = rows.pivot_table("odds", f"{aspect}_pair", aspect).dropna()
    return float((means.Positive - means.Negative).mean())


def study(folder: Path, aspect: str, layer: int | str, edit_at: str = "labelled") -> RunResult:
    return lightning_amnesic.run(
        MODEL,
        folder / "edited.csv",
        folder / "dev.csv",
        property=aspect,
        pair=f"{aspect}_pair",
        layer=layer,
        edit_at=edit_at,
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
    folder = parser.parse_args().folder
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    shares = " | ".join(f"{site}: {name}'s share" for site in INNER for name in ("patch", "swap"))
    print(f"| Aspect | Pairs | Plain | Counterfactual | Patch | Swap | {shares} |")
    for aspect in ASPECTS:
        head, inner = study(folder, aspect, "head"), [study(folder, aspect, *site) for site in INNER.values()]
        cells = [aspect, str(head.sizes and head.sizes.sentences), f"{truth(folder, aspect):.3f}"]
        cells += [_shift(head, name) for name in ("counterfactual", "patch", "swap")]
        cells += [_share(result, name) for result in inner for name in ("patch", "swap")]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
