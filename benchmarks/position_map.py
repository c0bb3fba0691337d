"""The GPT-2 map of layer by position, beside loops that run the whole model for each condition."""

import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.numpy
import yaml

from benchmarks import hook_loops
from benchmarks.measuring import amnesic, measure, python, row
from lightning_amnesic import AmnesicDataModule, AmnesicModule
from lightning_amnesic.models.sites import EMBEDDINGS
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored import configs

CONFIG = "behaviours/number-map"
# A whole pass costs the same in any cell, so the loops are timed on these layers' erasers alone.
LAYERS = (1, 6, 11)


def _padded(rows: Sequence[np.ndarray]) -> list[Any]:
    longest = max(map(len, rows))
    return [np.pad(each, (0, longest - len(each))).tolist() for each in rows]


def _job(out: Path) -> dict[str, Any]:
    """The study's own inputs, edited positions and erasers, for `hook_loops`."""
    config = yaml.safe_load(Path(configs.resolve(CONFIG)).read_text())
    backbone, data = AmnesicModule(**config["model"]).backbone, AmnesicDataModule(**config["data"])
    data.read(positions=config["positions"])
    data.bind(backbone, EMBEDDINGS, Ranks())
    windows = data.by_position(EMBEDDINGS)[0].scored_windows
    cells = [
        {
            "layer": layer,
            "position": position.request.edit_at,
            "eraser": str(out / "erasers" / f"layer-{layer}.safetensors"),
            "edited": _padded([each.edit for each in position.scored_windows]),
        }
        for layer in LAYERS
        for position in data.by_position(EMBEDDINGS)
    ]
    return {
        "model": backbone.name,
        "items": len(data.bound.units),
        "ids": _padded([each.ids for each in windows]),
        "scored": _padded([each.score for each in windows]),
        "targets": np.concatenate([each.targets[each.score] for each in windows]).tolist(),
        "cells": cells,
    }


def compare(rivals: str | None) -> None:
    """`rivals` is a Python that has nnsight and pyvene."""
    with TemporaryDirectory() as scratch:
        flags = "--config", CONFIG, "--model.precision=float32", "--data.counterfactual=none"
        ours = measure(lambda: amnesic("layers", Path(scratch), *flags), 1)
        out, result = Path(scratch, "out"), ours.value
        scores = safetensors.numpy.load_file(out / "steps" / "tallies.safetensors")
        conditions = sum(name.endswith(" correct") for name in scores)
        Path(scratch, "job.json").write_text(json.dumps(job := _job(out)))
        erased = {(each.layer, each.edit_at): each.conditions.get("amnesic") for each in result.layers}
        steps = ", ".join(f"{name} {seconds:.0f}" for name, seconds in result.seconds.items())
        row(
            f"The map, {conditions} conditions on {job['items']} items",
            f"{ours.seconds:.0f} s ({steps})",
            "",
            "",
            ours.gigabytes,
        )
        for way, program in {"hooks": sys.executable, "nnsight": rivals, "pyvene": rivals}.items():
            if program is None:
                continue
            printed = python([hook_loops.__file__, way, Path(scratch, "job.json")], program=program)
            theirs = json.loads(printed.splitlines()[-1])
            for cell, found in zip(job["cells"], theirs, strict=True):
                own = erased[cell["layer"], cell["position"]]
                assert max(abs(own.margin - found["margin"]), abs(own.kl - found["kl"])) < 1e-3, (way, own, found)
            seconds, scoring = (
                conditions * statistics.median(each["seconds"] for each in theirs),
                result.seconds["evaluation"],
            )
            ratios = f"{seconds / scoring:.1f}x; {seconds / ours.seconds:.1f}x for the whole command"
            row(f"... its scoring beside {way}", f"{scoring:.0f} s", f"{seconds:.0f} s", ratios)
