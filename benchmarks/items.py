"""A choice study on more and more items, each size in a process of its own."""

import csv
import random
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.measuring import amnesic, measure, row
from lightning_amnesic.data import sample_items

SIZES = (2000, 20_000)
# A small model, so that whatever else grows with the items is not hidden behind it.
FLAGS = (
    "--model.backbone google/bert_uncased_L-2_H-128_A-2 --model.layer 1 --data.property feats:Number@NOUN "
    "--data.dev_property number --data.score_at verb --data.foil wrong --data.edit_at subject --eraser.method leace "
    "--controls [rand] --max_control_seeds 3 --trainer.logger false --figures []"
)


def write_items(path: Path, count: int) -> None:
    """The built-in agreement items, each made new by two words after its end."""
    items = list(sample_items.agreement())
    words, choose = sorted({word for item in items for word in item.words}), random.Random(0).choices
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["text", "number", "subject", "verb", "wrong"])
        for item in islice(cycle(items), count):
            cells: Any = item.columns
            table.writerow(
                [" ".join([*item.words, *choose(words, k=2)]), cells["number"][1], 1, cells["verb"], cells["wrong"]]
            )


def compare() -> None:
    found = []
    for count in SIZES:
        with TemporaryDirectory() as scratch:
            write_items(items := Path(scratch, "items.csv"), count)
            found.append(measure(lambda: amnesic("run", items.parent, *FLAGS.split(), "--data.dev", items), 1))
    small, large = found
    scoring = large.value.seconds["evaluation"] / small.value.seconds["evaluation"]
    row(
        f"A choice study, {large.value.tokens.eval:,} items",
        f"{large.seconds:.0f} s",
        f"{small.seconds:.0f} s and {small.gigabytes:.2f} GB for {small.value.tokens.eval:,}",
        f"{large.seconds / small.seconds:.1f}x the time; {scoring:.1f}x for scoring",
        large.gigabytes,
    )
