"""The families of fine-tuned models, and the questions put to each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import lightning_amnesic
from benchmarks.known_answers.models import Subject, Truth
from benchmarks.known_answers.record import Case, finding
from benchmarks.known_answers.texts import ANSWERS, KINDS, MARKS, NAMES, Pools, Recipe, Text, parted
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


def study(subject: Subject, parts: Sequence[Sequence[Text]], site: str, seed: int, hold: list[str]) -> Finding:
    """Without counterfactuals, and so from the labels alone."""
    train, dev = ([sentence_of(text, subject, site) for text in part] for part in parts)
    masked = subject.choice and site == "head"
    return _asked(subject, train, dev, site, seed, hold=hold, masked=masked, counterfactual="none")


def study_of_lists(subject: Subject, parts: Sequence[Sequence[Text]], site: str, seed: int) -> Finding:
    """With the lists of names. Only the swap is fitted, so a few training texts will do."""
    train, dev = ([replace(sentence_of(x, subject, site), labels=None) for x in part[:EVALUATION]] for part in parts)
    lists = {kind: NAMES[kind] for kind in KINDS[: len(subject.answers)]}
    edit_at = "all" if site == "every position" else "scored" if site == "head" and subject.choice else "labelled"
    return _asked(subject, train, dev, site, seed, substitute=lists, edit_at=edit_at)


def _asked(subject: Subject, train: Any, dev: Any, site: str, seed: int, **settings: Any) -> Finding:
    settings |= {"score_at": "last"} if subject.choice else {}
    cache, device = str(subject.folder / "cache"), subject.model.device.type
    return finding(str(subject.folder), train, dev, device, seed=seed, layer=SITES[site], cache_dir=cache, **settings)


def _questions(name: str) -> Iterator[tuple[str, str, bool, list[str]]]:
    """Each case's family, its site, whether it is a stated limit, and what is named for holding."""
    if name == "confounded":
        yield "named confounder", "head", False, ["auto", "mark"]
        yield "named confounder", "own position", False, ["auto", "mark"]
        yield "unnamed confounder", "head", True, ["auto"]
        return
    for site in SITES:
        # A choice has no gold answer to hold unasked, so its answer is a confounder to name.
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
            whole, patched = subject.truth(parts[1], random)
            truth = patched if site == "inner layer" else whole
            about: dict[str, Any] = {
                "seed": seed,
                "family": title,
                "site": site,
                "truth": kind_of(truth),
                "shifts": truth.shifts,
            }
            yield Case(**about, limit=limit, found=study(subject, parts, site, seed, hold))
            yield Case(**about, counterfactuals=True, found=study_of_lists(subject, parts, site, seed))


def kind_of(truth: Truth) -> str:
    largest = max(abs(shift) for row in truth.shifts.values() for shift in row.values())
    return "used" if truth.changed >= 0.02 else "unused" if truth.changed < 0.005 and largest < 0.1 else "between"
