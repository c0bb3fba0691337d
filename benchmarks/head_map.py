"""The map of GPT-2's 144 heads, beside loops that run the whole model for each: `python -m benchmarks.head_map`.

Each side is timed twice over: as a whole process, and from when its libraries are imported and its weights read.
"""

import argparse
import json
import logging
import statistics
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import transformers

import lightning_amnesic
from benchmarks import head_loops
from benchmarks.measuring import amnesic, measure, python
from lightning_amnesic.__main__ import keep_freed_memory
from lightning_amnesic.data.sample_items import indirect_objects

CONFIG, MODEL = "behaviours/indirect-objects", "openai-community/gpt2"
MAPS: dict[str, dict[str, Any]] = {
    "All positions": {"data.edit_at": "all"},
    "The last position": {"data.edit_at": "scored"},
    "All positions, `--top 20`": {"data.edit_at": "all", "top": 20},
}


def _batches() -> list[dict[str, list[Any]]]:
    tokenizer, by_length = transformers.AutoTokenizer.from_pretrained(MODEL), defaultdict(list)
    for record in indirect_objects():
        texts = record.text, record.columns["changed"], f" {record.columns['wrong']}"
        ids, changed, (_, wrong) = ([tokenizer.bos_token_id, *tokenizer(text).input_ids] for text in texts)
        by_length[len(ids)].append({"ids": ids[:-1], "changed": changed[:-1], "answers": [ids[-1], wrong]})
    return [{name: [item[name] for item in items] for name in items[0]} for items in by_length.values()]


def _theirs(way: str, program: str, position: str) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        (job := Path(scratch, "job.json")).write_text(
            json.dumps({"model": MODEL, "position": position, "batches": _batches()})
        )
        whole = measure(partial(python, [head_loops.__file__, way, job], program=program), 1)
    return json.loads(whole.value.splitlines()[-1]) | {"process": whole.seconds}


def _ours(model: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """The whole process also draws the figure, writes the report and logs to W&B."""
    with TemporaryDirectory() as scratch:
        given = [f"--{name}={value}" for name, value in flags.items()]
        whole = measure(lambda: amnesic("layers", Path(scratch), "--config", CONFIG, *given), 1)
    start = time.perf_counter()
    lightning_amnesic.layers(model, config=CONFIG, trainer={"enable_progress_bar": False}, **flags)
    lost = {finding.layer: finding.conditions["patch"].log_odds for finding in whole.value.layers}
    return {"lost": lost, "seconds": time.perf_counter() - start, "process": whole.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rivals", help="A Python that has nnsight and transformer-lens.")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    keep_freed_memory()
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    programs = {"hooks": sys.executable} | dict.fromkeys(
        ("nnsight", "transformer_lens") if arguments.rivals else (), arguments.rivals
    )
    turns: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for _ in range(arguments.repeats):
        for name, flags in MAPS.items():
            turns["ours", name].append(_ours(model, flags))
        for way, program in programs.items():
            turns[way, "all"].append(_theirs(way, program, "all"))
    # A loop's time does not depend on the position that it patches.
    turns["hooks", "scored"].append(_theirs("hooks", sys.executable, "scored"))

    def median(key: tuple[str, str], part: str) -> float:
        return statistics.median(turn[part] for turn in turns[key])

    names = [f"{block}.attention.{head}" for block in range(head_loops.BLOCKS) for head in range(head_loops.HEADS)]
    for key in (key for key in turns if key[0] != "ours"):
        print(f"{key[0]} at {key[1]}: {median(key, 'seconds'):.1f} s, and {median(key, 'process'):.1f} s as a process")
    print("\n| Map | Once loaded | As a process | Largest difference |\n|---|---|---|---|")
    for name, flags in MAPS.items():
        theirs = [own[0]["lost"] for (way, at), own in turns.items() if way != "ours" and at == flags["data.edit_at"]]
        ours = turns["ours", name][0]["lost"]
        difference = max(np.abs(np.array(theirs)[:, names.index(head)] - lost).max() for head, lost in ours.items())
        cells = [
            f"{median(('ours', name), part):.1f} s, "
            f"{min(median((way, 'all'), part) for way in programs) / median(('ours', name), part):.1f}x"
            for part in ("seconds", "process")
        ]
        print("|", " | ".join([name, *cells, f"{difference:.0e}"]), "|")


if __name__ == "__main__":
    main()
