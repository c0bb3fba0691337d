"""Column headings for runs that are compared, made from the settings in which they differ."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightning_amnesic.models.sites import Site
from lightning_amnesic.reporting import wording
from lightning_amnesic.reporting.text import sentences
from lightning_amnesic.stored.results import LayersResult, Result

# A facet in _DESIGN enters the headings whenever it differs. One in _CIRCUMSTANCES enters only if it distinguishes runs
# that would otherwise have the same heading.
_DESIGN = ("Property", "Masking", "Eraser", "Site", "Edited", "Scored", "Held")
_CIRCUMSTANCES = ("Model", "Corpus", "Training tokens", "Precision", "Seed")
DATA = "Data"
_DIGEST_DIGITS = 6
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
    """The settings in which two runs may differ, as text."""
    return {
        "Property": result.property,
        "Masking": wording.masking(result),
        "Eraser": wording.erasers(result),
        "Site": "" if isinstance(result, LayersResult) else Site.parse(result.layer).in_words,
        "Edited": wording.position_setting(result, "edit_at"),
        "Scored": wording.position_setting(result, "score_at"),
        "Held": " and ".join(variable.name for variable in result.associations or () if variable.held),
        "Model": result.backbone,
        "Measure": wording.measure(result),
        "Corpus": result.corpus,
        "Training tokens": str(result.tokens.train),
        "Evaluation tokens": str(result.tokens.eval),
        "Precision": result.precision,
        "Seed": f"{_POOLED}{len(result.seeds)} seeds" if result.seeds else str(result.seed),
    }


def _facets_with_digests(results: Sequence[Result]) -> list[dict[str, str]]:
    """Each result's facets, with digests added where one name stands for different weights or data."""
    runs = list(map(facets, results))
    data_is_ambiguous = bool(_ambiguous_corpora(results))
    for run, result in zip(runs, results, strict=True):
        if len({other.model_digest for other in results if other.backbone == result.backbone} - {None}) > 1:
            digest = (result.model_digest or "")[:_DIGEST_DIGITS]
            version = result.adapter or result.settings.get("model.revision") or digest
            run["Model"] += f" ({wording.short_name(version)})"
        if data_is_ambiguous:
            run[DATA] = (result.data_digest or "unknown")[:_DIGEST_DIGITS]
    return runs


def _ambiguous_corpora(results: Sequence[Result]) -> list[str]:
    """The corpus names that stand for more than one set of data."""
    versions = {(result.corpus, result.data_digest) for result in results if result.data_digest}
    return sorted(name for name, count in Counter(name for name, _ in versions).items() if count > 1)


def mixed_data(results: Mapping[str, Result]) -> str:
    """A warning, if runs name the same data and read different data."""
    warnings = []
    for corpus in _ambiguous_corpora(list(results.values())):
        runs_by_digest = defaultdict(list)
        for name, result in results.items():
            if result.corpus == corpus and result.data_digest:
                runs_by_digest[result.data_digest].append(name)
        which = "; ".join(
            f"{' and '.join(names)} on data {digest[:_DIGEST_DIGITS]}" for digest, names in runs_by_digest.items()
        )
        warnings.append(
            f"These runs are on different data, all named {corpus}: {which}. A file was changed or read another way, "
            "or the evaluation data differs. If that is not meant, repeat them in a new folder."
        )
    # A labelling function may change while its data does not.
    labellings = {
        (result.property, result.data_digest, result.labels_digest)
        for result in results.values()
        if "." in result.property and result.labels_digest
    }
    counts = Counter((name, data_digest) for name, data_digest, _ in labellings)
    relabelled = [name for (name, _), count in counts.items() if count > 1]
    return sentences(*warnings, *(f"{name} gave these runs different labels for the same data." for name in relabelled))


def as_phrase(values: Mapping[str, str]) -> str:
    """Facets as running text, such as "masked, at layer 3, seed 1"."""
    return ", ".join(
        value if value.startswith(_POOLED) else _PHRASES.get(name, "{}").format(value)
        for name, value in values.items()
        if value
    )


@dataclass(frozen=True)
class Headings:
    """`names` has a heading for each run, in order.

    `shared` holds the facets that are the same in all runs, and `hidden` each run's value of those that differ but are
    in no heading.
    """

    names: list[str]
    shared: dict[str, str]
    hidden: dict[str, list[str]]
    demonstrations: list[str]
    data_warning: str
    units: dict[str, str]

    def caption(self) -> str:
        shared = as_phrase(self.shared)
        for part, unit in self.units.items():
            shared = shared.replace(f" {part} tokens", f" {part} {unit}")
        differing = ", ".join(name.lower() for name in self.hidden if name not in ("Seed", DATA))
        only_some = len(self.demonstrations) < len(self.names)
        return sentences(
            f"{'All runs' if self.names[1:] else 'Run'}: {shared}." if shared else "",
            f"Compare with care: the runs also differ in {differing}." if differing else "",
            self.data_warning,
            wording.DEMONSTRATION if self.demonstrations else "",
            f"That applies to: {'; '.join(self.demonstrations)}." if self.demonstrations and only_some else "",
        )


def headings(results: Mapping[str, Result]) -> Headings:
    """A distinct heading for each run, from what differs between them, or else from its key."""
    runs = _facets_with_digests(list(results.values()))
    differing = [name for name in runs[0] if len({run[name] for run in runs}) > 1]

    def count_distinct(names: list[str]) -> int:
        return len({tuple(run[name] for name in names) for run in runs})

    shown = [name for name in _DESIGN if name in differing]
    # The number of training tokens varies with the seed, so it enters only if the seed does not explain it.
    seeds = [name for name in ("Seed",) if name in differing]
    for name in _CIRCUMSTANCES:
        others = [*shown, *seeds] if name == "Training tokens" else shown
        if count_distinct([*others, name]) > count_distinct(others):
            shown.append(name)

    def shortened(name: str, value: str) -> str:
        values = {run[name] for run in runs}
        if name in ("Model", "Corpus") and len(set(map(wording.short_name, values))) == len(values):
            return wording.short_name(value)
        return value

    names = [as_phrase({name: shortened(name, run[name]) for name in shown}) for run in runs]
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
        data_warning=mixed_data(results),
        units=wording.counted_units(next(iter(results.values()))),
    )
