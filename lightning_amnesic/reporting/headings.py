"""What sets runs apart: their headings, and the differences that the headings do not show."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.text import sentences
from lightning_amnesic.stored.results import LayersResult, Result

# These head a column whenever they differ. The next do only if they tell apart runs that those leave alike.
_DESIGN = ("Property", "Masking", "Eraser", "Site", "Edited", "Scored", "Held")
_CIRCUMSTANCES = ("Model", "Corpus", "Training tokens", "Precision", "Seed")
DATA = "Data"
_DIGITS = 6
_POOLED = "mean of "
_PHRASES = {
    "Site": "at {}",
    "Edited": "edited at {}",
    "Scored": "scored at {}",
    "Held": "{} held",
    "Training tokens": "{} training tokens",
    "Evaluation tokens": "{} evaluation tokens",
    "Seed": "seed {}",
    DATA: "data {}",
}


def facets(result: Result) -> dict[str, str]:
    return {
        "Property": result.property,
        "Masking": wording.masking(result),
        "Eraser": wording.erasers(result),
        "Site": "" if isinstance(result, LayersResult) else wording.site(result.layer),
        "Edited": wording.where(result, "edit_at"),
        "Scored": wording.where(result, "score_at"),
        "Held": " and ".join(each.name for each in result.associations or () if each.held),
        "Model": result.backbone,
        "Measure": wording.measure(result),
        "Corpus": result.corpus,
        "Training tokens": str(result.tokens.train),
        "Evaluation tokens": str(result.tokens.eval),
        "Precision": result.precision,
        "Seed": f"{_POOLED}{len(result.seeds)} seeds" if result.seeds else str(result.seed),
    }


def _told_apart(results: Sequence[Result]) -> list[dict[str, str]]:
    """Their facets, with digests where one name stands for different weights or data."""
    runs = list(map(facets, results))
    for run, result in zip(runs, results, strict=True):
        if len({each.model_digest for each in results if each.backbone == result.backbone} - {None}) > 1:
            which = result.adapter or result.settings.get("model.revision") or (result.model_digest or "")[:_DIGITS]
            run["Model"] += f" ({wording.short_name(which)})"
    if _changed(results):
        runs = [
            run | {DATA: (each.data_digest or "unknown")[:_DIGITS]} for run, each in zip(runs, results, strict=True)
        ]
    return runs


def _changed(results: Sequence[Result]) -> list[str]:
    """The names that stand for more than one set of data."""
    versions = {(each.corpus, each.data_digest) for each in results if each.data_digest}
    return sorted(name for name, times in Counter(name for name, _ in versions).items() if times > 1)


def mixed_data(results: Mapping[str, Result]) -> str:
    """A warning, if runs name the same data and read different data."""
    warnings = []
    for corpus in _changed(list(results.values())):
        alike = defaultdict(list)
        for name, result in results.items():
            if result.corpus == corpus and result.data_digest:
                alike[result.data_digest].append(name)
        which = "; ".join(f"{' and '.join(names)} on data {digest[:_DIGITS]}" for digest, names in alike.items())
        warnings.append(
            f"These runs are on different data, all named {corpus}: {which}. A file was changed or read another way, "
            "or the evaluation data differs. If that is not meant, repeat them in a new folder."
        )
    # A labelling function may change while its data does not.
    made = {
        (x.property, x.data_digest, x.labels_digest) for x in results.values() if "." in x.property and x.labels_digest
    }
    relabelled = [name for (name, _), times in Counter(each[:2] for each in made).items() if times > 1]
    return sentences(*warnings, *(f"{name} gave these runs different labels for the same data." for name in relabelled))


def listed(values: Mapping[str, str]) -> str:
    phrases = (x if x.startswith(_POOLED) else _PHRASES.get(name, "{}").format(x) for name, x in values.items() if x)
    return ", ".join(phrases)


@dataclass(frozen=True)
class Headings:
    """`names` follows the order of the runs. `hidden` holds each run's value of what differs but is in no heading."""

    names: list[str]
    shared: dict[str, str]
    hidden: dict[str, list[str]]
    demonstrations: list[str]
    mixed: str
    units: dict[str, str]

    def caption(self) -> str:
        shared = listed(self.shared)
        for part, unit in self.units.items():
            shared = shared.replace(f" {part} tokens", f" {part} {unit}")
        differing = ", ".join(name.lower() for name in self.hidden if name not in ("Seed", DATA))
        some = len(self.demonstrations) < len(self.names)
        return sentences(
            f"{'All runs' if self.names[1:] else 'Run'}: {shared}." if shared else "",
            f"Compare with care: the runs also differ in {differing}." if differing else "",
            self.mixed,
            wording.DEMONSTRATION if self.demonstrations else "",
            f"That applies to: {'; '.join(self.demonstrations)}." if self.demonstrations and some else "",
        )


def headings(results: Mapping[str, Result]) -> Headings:
    """A distinct heading for each run, from what differs between them, or else from its key."""
    runs = _told_apart(list(results.values()))
    differing = [name for name in runs[0] if len({run[name] for run in runs}) > 1]

    def distinct(names: list[str]) -> int:
        return len({tuple(run[name] for name in names) for run in runs})

    shown = [name for name in _DESIGN if name in differing]
    # Sizes that vary with the seed are no reason for a heading.
    seeds = [name for name in ("Seed",) if name in differing]
    for name in _CIRCUMSTANCES:
        others = [*shown, *seeds] if name == "Training tokens" else shown
        if distinct([*others, name]) > distinct(others):
            shown.append(name)

    def short(name: str, value: str) -> str:
        values = {run[name] for run in runs}
        if name in ("Model", "Corpus") and len(set(map(wording.short_name, values))) == len(values):
            return wording.short_name(value)
        return value

    names = [listed({name: short(name, run[name]) for name in shown}) for run in runs]
    if len(runs) == 1:
        names = [runs[0]["Property"]]
    names = [
        key if not name else f"{name} ({key})" if names.count(name) > 1 else name
        for key, name in zip(results, names, strict=True)
    ]
    return Headings(
        names,
        shared={name: value for name, value in runs[0].items() if name not in differing},
        hidden={name: [run[name] for run in runs] for name in differing if name not in shown},
        demonstrations=[name for name, result in zip(names, results.values(), strict=True) if result.demonstration],
        mixed=mixed_data(results),
        units=wording.units(next(iter(results.values()))),
    )
