"""Finished studies from their folders: which of them repeat one another, and which set two models on the same data."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lightning_amnesic.errors import require
from lightning_amnesic.reporting import write_report
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.stats.pairing import differences, shared_share
from lightning_amnesic.stats.pooling import pool
from lightning_amnesic.stats.scores import Run, Scores
from lightning_amnesic.stored import sums
from lightning_amnesic.stored.results import Paired, Result, digests_of, load_result
from lightning_amnesic.stored.settings import by_flag

# These do not bear on the figures, or the digests stand for them.
_FREE = ("seed_everything", "seeds", "figures", "examples", "format_version", "data.batch_size", "model.allow_pickle")
_FILES = ("data.train", "data.dev", "data.labels", "data.dev_labels")
# Two models may differ in these, and still be asked one question.
_OF_A_MODEL = (
    "data.spacing",
    "data.pieces",
    "data.chat_template",
    "data.template_args",
    "data.target_map",
    "data.seed",
    "data.by",
    "eraser.path",
)
_SIZES = ("data.max_train_tokens", "data.max_eval_tokens", "data.train_batch_size")
# A masked and a causal model make the same choice between two texts.
_OF_REPLIES = ("judge", "max_new_tokens")
_OF_A_CHOICE = ("data.masked", "data.label_of")

log = logging.getLogger(__name__)


@dataclass
class FinishedStudy:
    """A result, and the files that hold its seeds' sums beside them."""

    result: Result
    files: Sequence[Path]

    @classmethod
    def at(cls, file: Path) -> "FinishedStudy":
        return cls(load_result(file), [file])

    @cached_property
    def runs(self) -> list[Run]:
        """Empty unless every seed has them."""
        by_file = [sums.load(file, Scores.from_stored) for file in self.files]
        return [run for runs in by_file for run in runs] if all(by_file) else []

    def save(self, folder: Path) -> None:
        write_atomically(
            folder / sums.FILE, sums.to_bytes([{key: x.to_stored() for key, x in run.items()} for run in self.runs])
        )
        self.result.save(folder / "results.json")


def pooled(members: Sequence[FinishedStudy]) -> FinishedStudy:
    for each in members:
        remedy = "Delete that file, and repeat the study's command."
        require(each.runs, f"{each.files[0]} has no {sums.FILE} beside it, so it cannot be pooled. {remedy}")
    result = pool([each.result for each in members], [run for each in members for run in each.runs])
    return FinishedStudy(result, [file for each in members for file in each.files])


def pooled_among(studies: Mapping[str, FinishedStudy], folder: Path) -> dict[str, tuple[list[str], FinishedStudy]]:
    """Each set of `repeats` and its pooled result, which is also stored under `folder`."""
    pools = {}
    sets = repeats(studies)
    for number, names in enumerate(sets, 1):
        whole = pooled([studies[name] for name in names])
        whole.save(own := folder / str(number) if sets[1:] else folder)
        write_report(whole.result, own, [])
        name = f"pooled {number}" if sets[1:] else "pooled"
        pools[name + "+" * (name in studies)] = names, whole
    return pools


def repeats(studies: Mapping[str, FinishedStudy]) -> list[list[str]]:
    """The sets of runs that differ in nothing but their seeds. Runs under one seed share their controls' draws, and
    so only the first of them counts.
    """
    alike: dict[str, dict[int, str]] = defaultdict(dict)
    for name, stored in studies.items():
        result = stored.result
        free = (*_FREE, "data.seed", *_FILES)
        settings = {key: value for key, value in result.settings.items() if key not in free}
        study = result.model_dump(include={"study", "property", "backbone", "corpus", "precision", "task"})
        key = json.dumps([settings, study, digests_of(result), _release(result)], sort_keys=True, default=str)
        if not result.seeds:
            alike[key].setdefault(result.seed, name)
    sets = [list(names.values()) for names in alike.values() if len(names) > 1]
    for name in (name for names in sets for name in names if not studies[name].runs):
        log.info("%s is not pooled with its other seeds, since it lacks its %s.", name, sums.FILE)
    return [kept for names in sets if len(kept := [name for name in names if studies[name].runs]) > 1]


def _question(result: Result) -> dict[str, object]:
    choice = bool(result.settings.get("data.foil") or result.settings.get("data.answer"))
    free = (*_FREE, *_FILES, *_OF_A_MODEL, *_SIZES, *_OF_A_CHOICE * choice)
    asked = {
        key: x
        for key, x in by_flag(result.settings).items()
        if key.startswith(("data.", "eraser.", "model.layer", *_OF_REPLIES))
    }
    fitted = None if result.settings.get("eraser.path") else result.eraser_digest
    rest = {"task": None if choice else result.task, "labels": result.labels_digest, "eraser's code": fitted}
    return {key: value for key, value in asked.items() if key not in free} | rest | {"release": _release(result)}


def _release(result: Result) -> list[str]:
    """One flag may mean another method in another release, and the difference would be put down to the model."""
    return result.versions.get("lightning-amnesic", "").split(".")[:2]


def pairs(studies: Mapping[str, FinishedStudy]) -> Iterator[Paired]:
    """Each study against the first that asks its question of its data with another model."""
    earlier: dict[object, list[str]] = defaultdict(list)
    for name, study in studies.items():
        result, question = study.result, _question(study.result)
        like = earlier[result.study, result.property, result.data_digest]
        others = {
            x: _question(studies[x].result) for x in like if studies[x].result.model_digest != result.model_digest
        }
        like.append(name)
        if (first := next((other for other, asked in others.items() if asked == question), None)) is None:
            for other, asked in list(others.items())[:1]:
                which = ", ".join(key for key in asked | question if asked.get(key) != question.get(key))
                log.info("%s and %s are not paired, since they differ in %s.", name, other, which)
        elif not all(runs := (study.runs, studies[first].runs)):
            log.info("%s and %s are not paired, since one lacks its %s.", name, first, sums.FILE)
        elif rows := list(differences((result, studies[first].result), runs)):
            yield Paired(first=name, second=first, shared=shared_share(runs), differences=rows)
