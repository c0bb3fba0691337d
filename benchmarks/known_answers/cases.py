"""The families of models, the questions put to each, and one case's record."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from pydantic import BaseModel, TypeAdapter

import lightning_amnesic
from benchmarks.known_answers.models import Subject
from benchmarks.known_answers.texts import ANSWERS, KINDS, MARKS, Pools, Recipe, Text, parted
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.stored.folder import safe_name
from lightning_amnesic.stored.results import Finding

ASSOCIATIONS = (0.0, 0.3, 0.6, 0.9)
SITES: dict[str, Any] = {"head": "head", "own position": 0, "inner layer": 1, "every position": 1}
TRAINING, FITTING, EVALUATION = 3000, 4000, 1000
_WEAK, _STRONG = 0.6, 0.9


class Family(NamedTuple):
    """How a model is `trained`. Probing data follows `probed`, or else ties the name to the tense."""

    trained: Recipe
    choice: bool = False
    probed: Recipe | None = None


FAMILIES = {
    "ignored": Family(Recipe()),
    "weak": Family(Recipe(name_with_tense=_WEAK)),
    "strong": Family(Recipe(name_with_tense=_STRONG)),
    "three classes, ignored": Family(Recipe(3)),
    "three classes, strong": Family(Recipe(3, _STRONG)),
    "choice, ignored": Family(Recipe(), choice=True),
    "choice, weak": Family(Recipe(name_with_tense=_WEAK), choice=True),
    "choice, strong": Family(Recipe(name_with_tense=_STRONG), choice=True),
    "computes the label": Family(Recipe(computes=True), probed=Recipe(computes=True)),
    "confounded": Family(Recipe(mark_with_tense=_STRONG), probed=Recipe(mark_with_tense=0.3, name_with_mark=0.7)),
}


class Case(BaseModel):
    """`changed`, `at_name` and `shifts` are the truth. `leace` is plain erasure, with nothing held and no swap."""

    seed: int
    family: str
    site: str
    association: float | None
    limit: bool
    changed: float
    at_name: float
    shifts: dict[str, dict[str, float]]
    found: Finding
    leace: Finding


def sentence_of(text: Text, subject: Subject, site: str) -> lightning_amnesic.Sentence:
    """At the head, the label is on what the model reads out. Elsewhere it is on the name."""
    kind, answer, others = KINDS[text.kind], subject.answers[text.gold], {"mark": MARKS[text.mark]}
    words = text.words + [answer] * subject.choice
    labels: Any = [kind if i == (len(words) - 1) * (site == "head") else None for i in range(len(words))]
    if site == "every position" or (site == "head" and not subject.choice):
        labels = kind
    if not subject.choice:
        return lightning_amnesic.Sentence(words, labels, answer, others)
    return lightning_amnesic.Sentence(words, labels, None, {"answer": answer}, foil=[ANSWERS[1 - text.gold]])


def study(subject: Subject, parts: Sequence[Sequence[Text]], site: str, seed: int, **settings: Any) -> Finding:
    """With the default settings, less selectivity and the curves, which no verdict reads.

    Counterfactuals are left out too. They are how the truth is measured, and the question is what can be found without.
    """
    train, dev = ([sentence_of(text, subject, site) for text in part] for part in parts)
    if subject.choice:
        settings |= {"score_at": "last", "masked": site == "head"}
    found = lightning_amnesic.run(
        str(subject.folder),
        train,
        dev,
        property="the name's kind",
        seed=seed,
        layer=SITES[site],
        controls=["rand", "matched", "leace"],
        curve_tokens=0,
        counterfactual="none",
        cache_dir=str(subject.folder / "cache"),
        trainer={"enable_progress_bar": False, "accelerator": subject.model.device.type},
        **settings,
    )
    return Finding(**{name: getattr(found, name) for name in Finding.model_fields})


def _questions(name: str) -> Iterator[tuple[str, str, bool, list[str]]]:
    """Each case's family, its site, whether it is a stated limit, and what is named for holding."""
    if name == "confounded":
        yield "named confounder", "head", False, ["auto", "mark"]
        yield "named confounder", "own position", False, ["auto", "mark"]
        yield "unnamed confounder", "head", True, ["auto"]
        return
    for site in SITES:
        # A choice has no gold label to hold unasked, so its answer is a confounder to name.
        hold = ["answer"] if FAMILIES[name].choice and site in ("head", "every position") else ["auto"]
        yield name, site, FAMILIES[name].trained.computes and site == "head", hold


def cases(name: str, seed: int, pools: Pools, device: str) -> Iterator[Case]:
    family, number = FAMILIES[name], list(FAMILIES).index(name)
    random = np.random.default_rng([seed, number])
    training, fitting, evaluation = parted(pools, random)
    with TemporaryDirectory() as folder:
        subject = Subject(Path(folder), pools, family.trained.classes, family.choice, seed, device)
        subject.train(family.trained.texts(training, TRAINING, random))
        for turn, (title, site, limit, hold) in enumerate(_questions(name)):
            association = ASSOCIATIONS[(seed + number + turn) % len(ASSOCIATIONS)]
            recipe = family.probed or replace(family.trained, name_with_tense=association)
            parts = recipe.texts(fitting, FITTING, random), recipe.texts(evaluation, EVALUATION, random)
            found = {"found": study(subject, parts, site, seed, hold=hold)}
            with mock.patch("lightning_amnesic.studies.protocol.swaps_by_default", return_value=False):
                found["leace"] = study(subject, parts, site, seed, hold=[], method="leace")
            about = {"family": title, "site": site, "association": None if family.probed else association}
            truth = subject.truth(parts[1], random)._asdict()
            yield Case.model_validate({"seed": seed, "limit": limit, **about, **truth, **found})


def stored_cases(arguments: argparse.Namespace, pools: Pools, job: tuple[int, str]) -> list[Case]:
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    (seed, name), kind = job, TypeAdapter(list[Case])
    if not (path := arguments.out / f"{seed}-{safe_name(name)}.json").exists():
        found = list(cases(name, seed, pools, arguments.device))
        write_atomically(path, kind.dump_json(found))
    return kind.validate_json(path.read_bytes())
