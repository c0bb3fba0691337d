"""What sets runs apart: their headings, and the differences that the headings do not show."""

from collections.abc import Mapping
from dataclasses import dataclass

from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.text import sentences
from lightning_amnesic.results import LayersResult, Result

# These head a column whenever they differ. The next do only if they tell apart runs that those leave alike.
_DESIGN = ("Property", "Masking", "Eraser", "Site", "Edited", "Scored", "Held")
_CIRCUMSTANCES = ("Model", "Corpus", "Training tokens", "Precision", "Seed")
_PHRASES = {
    "Site": "at {}",
    "Edited": "edited at {}",
    "Scored": "scored at {}",
    "Held": "{} held",
    "Training tokens": "{} training tokens",
    "Evaluation tokens": "{} evaluation tokens",
    "Seed": "seed {}",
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
        "Seed": str(result.seed),
    }


def listed(values: Mapping[str, str]) -> str:
    return ", ".join(_PHRASES.get(name, "{}").format(value) for name, value in values.items() if value)


@dataclass(frozen=True)
class Headings:
    """`names` follows the order of the runs. `hidden` holds each run's value of what differs but is in no heading."""

    names: list[str]
    shared: dict[str, str]
    hidden: dict[str, list[str]]
    demonstrations: list[str]

    def caption(self) -> str:
        shared = listed(self.shared)
        differing = ", ".join(name.lower() for name in self.hidden if name != "Seed")
        some = len(self.demonstrations) < len(self.names)
        return sentences(
            f"{'All runs' if self.names[1:] else 'Run'}: {shared}." if shared else "",
            f"Compare with care: the runs also differ in {differing}." if differing else "",
            wording.DEMONSTRATION if self.demonstrations else "",
            f"That applies to: {'; '.join(self.demonstrations)}." if self.demonstrations and some else "",
        )


def headings(results: Mapping[str, Result]) -> Headings:
    """A distinct heading for each run, from what differs between them, or else from its key."""
    runs = [facets(result) for result in results.values()]
    differing = [name for name in runs[0] if len({run[name] for run in runs}) > 1]

    def distinct(names: list[str]) -> int:
        return len({tuple(run[name] for name in names) for run in runs})

    shown = [name for name in _DESIGN if name in differing]
    for name in _CIRCUMSTANCES:
        if distinct([*shown, name]) > distinct(shown):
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
    )
