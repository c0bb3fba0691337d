"""One result from the same study under several seeds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from lightning_amnesic.errors import require
from lightning_amnesic.stats.intervals import cover, possible, widen_shares
from lightning_amnesic.stats.log_odds import clearest, pooled_shifts
from lightning_amnesic.stats.resampling import (
    Figures,
    Key,
    Resampling,
    interval,
    over_seeds,
    put_rates,
    student,
)
from lightning_amnesic.stats.verdict import by_vote, judge
from lightning_amnesic.stored.results import (
    Evidence,
    Finding,
    LabelsResult,
    LayersResult,
    Note,
    Repeat,
    Result,
    Verdict,
    digests_of,
    findings_of,
)
from lightning_amnesic.stored.sums import RATES, Run, Sums

R = TypeVar("R", bound=Result)

# What has no mean stays in the seeds' own folders.
_OF_ONE_RUN = {"curves", "examples", "generations", "confusion"}
_APART = {"notes", "settings", "seconds", "associations", "labels", "layers", *Finding.model_fields, *_OF_ONE_RUN}
# Each seed must have had enough.
_LEAST = {("sizes", "sentences"), ("sizes", "audited"), ("sizes", "fitted"), ("holding", "free"), ("reached",)}


def pool(results: Sequence[R], runs: Sequence[Run]) -> R:
    """`runs` has each result's sums. Without them the intervals come from the results' own, and are wider."""
    first = results[0]
    require(
        len(set(map(digests_of, results))) == 1,
        "The data, the model or the eraser changed between two seeds, so they cannot be pooled. Use a new --out.",
    )
    parts, seeds = [findings_of(each) for each in results], [each.seed for each in results]
    shared = [key for key in parts[0] if all(key in each for each in parts)]
    require(shared, "No label has enough tokens under every seed. Raise --data.max_train_tokens.")
    how = seeds, first.settings.get("resamples", 2000), first.scored_on == "agreement"
    findings = {key: _finding([each[key] for each in parts], [run[key] for run in runs], *how) for key in shared}
    content = _merged([each.model_dump(exclude_none=True, exclude=_APART) for each in results], (), {})
    content |= {"seed": first.seed, "seeds": seeds, "settings": {**first.settings, "seeds": seeds}}
    content["seconds"] = dict(sum((Counter(each.seconds) for each in results), Counter()))
    content["notes"] = [*_notes(results), *_caveats(results, runs, findings)]
    if first.associations is not None:
        named = [{x.name: x.model_dump() for x in each.associations or ()} for each in results]
        content["associations"] = list(_merged(named, (), {}).values())
    if isinstance(first, LabelsResult):
        content |= {"labels": findings, "layer": first.layer}
    else:
        content |= {"layers": list(findings.values())} if isinstance(first, LayersResult) else dict(findings[""])
    return type(first)(**content)


def _figures(
    parts: Sequence[Finding], sums: Sequence[Sums], seed: int, resamples: int, agreement: bool
) -> dict[str, Any]:
    dumps = [each.model_dump(exclude_none=True, include=set(Evidence.model_fields) | {"by"}) for each in parts]
    content = _merged(dumps, (), _scores(parts, sums, seed, resamples) if sums else {})
    if sums and sums[0].positives:
        _pool_rates(content["by"], sums, seed, resamples)
    elif len({x.against for each in parts for x in (each.by or {}).values()} - {None}) > 1:
        content = _without(content, {"against", "gap", "gap_interval", "gap_change", "gap_change_interval"})
    if sums:
        widen_shares(content, sums, agreement)
    return content


def _finding(
    parts: Sequence[Finding], sums: Sequence[Sums], seeds: Sequence[int], resamples: int, agreement: bool
) -> Finding:
    content = _figures(parts, sums, seeds[0], resamples, agreement)
    if any(each.repeats is not None for each in sums):
        cover(content, _figures(parts, [each.without_copies() for each in sums], seeds[0], resamples, agreement))
    if sums:
        content["contrast"], fields = clearest(*pooled_shifts([x.shifts for x in sums], [x.contrasts for x in sums]))
        for name, condition in content["conditions"].items():
            condition |= fields.get(name, {})
    if not content.get("contrast") or not (sums or len({_contrast(each) for each in parts}) == 1):
        content = _without(content | {"contrast": None}, {"log_odds", "log_odds_interval"})
    content["verdicts"] = dict(Counter(each.verdict.outcome for each in parts).most_common())
    by, evidence = content.pop("by", None), Evidence(**content)
    verdict: Verdict = judge(evidence) if evidence.sizes else by_vote(evidence, [each.verdict for each in parts])
    repeats = [
        Repeat(seed=seed, verdict=each.verdict, accuracy={name: x.accuracy for name, x in each.conditions.items()})
        for seed, each in zip(seeds, parts, strict=True)
    ]
    return Finding(**dict(evidence), verdict=verdict, by=by, repeats=repeats)


def _contrast(finding: Finding) -> object:
    return finding.contrast and (finding.contrast.label, finding.contrast.output)


def _over_seeds(runs: Sequence[Figures], seed: int, resamples: int) -> Figures:
    t = student(len(runs) - 1, resamples, seed)
    return {key: over_seeds([run[key] for run in runs], t) for key in runs[0] if all(key in run for run in runs)}


def _scores(parts: Sequence[Finding], sums: Sequence[Sums], seed: int, resamples: int) -> Figures:
    resampling, runs = Resampling(sums, resamples, seed), []
    for finding, own in zip(parts, sums, strict=True):
        effects = {name: effect.second for name, effect in finding.effects.items()}
        each = (resampling.scores(own, effects, False, "", value) for value in (None, *own.values))
        runs.append({key: figure for figures in each for key, figure in figures.items()})
    return _over_seeds(runs, seed, resamples)


def _pool_rates(by: dict[str, dict[str, Any]], sums: Sequence[Sums], seed: int, resamples: int) -> None:
    """Afresh, since the first subgroup that is large enough may be another one under each seed."""
    against = next((value for value, each in by.items() if "accuracy_interval" in each["conditions"]["vanilla"]), None)
    for value, each in by.items():
        by[value] = {key: part for key, part in each.items() if key not in (*RATES, "against")}
    resampling = Resampling(sums, resamples, seed)
    put_rates(by, _over_seeds([resampling.rates(own, against) for own in sums], seed, resamples), against)


def _merged(values: Sequence[Any], at: Key, figures: Figures) -> Any:
    """The mean of numbers and the commonest of anything else, under the keys that every run has."""
    first = values[0]
    if isinstance(first, dict):
        shared = {key: [each[key] for each in values] for key in first if all(key in each for each in values)}
        merged = {key: _merged(each, (*at, key), figures) for key, each in shared.items()}
        for key in shared if at[:1] in (("conditions",), ("effects",), ("by",)) else ():
            if isinstance(first[key], float) and (bounds := shared.get(f"{key}_interval")):
                merged[f"{key}_interval"] = _interval(shared[key], bounds, (*at, key), figures)
        return merged
    if at[-1] == "seed_accuracies":
        return [draw for draws in values for draw in draws]
    if isinstance(first, list | tuple) and all(len(each) == len(first) for each in values):
        return [_merged(each, at, figures) for each in zip(*values, strict=True)]
    if isinstance(first, bool):
        return 2 * sum(values) > len(values)
    if isinstance(first, int | float):
        mean = min(values) if at in _LEAST or len(set(values)) == 1 else fmean(values)
        return round(mean) if isinstance(first, int) else mean
    return max(values, key=values.count)


def _interval(values: Sequence[float], bounds: Sequence[Sequence[float]], at: Key, figures: Figures) -> list[float]:
    if at in figures:
        found = list(interval(figures[at]))
    else:
        # A run's own interval does not narrow with more seeds, since they share their evaluation data.
        between = stats.t.ppf(0.975, len(values) - 1) * stdev(values) / len(values) ** 0.5
        within = np.sqrt(np.square(np.array(bounds) - np.array(values)[:, None]).mean(0))
        found = (fmean(values) + np.array([-1, 1]) * np.hypot(within, between)).tolist()
    return list(possible(found, at[-1], differences=int("effects" in at[-3:-2])))


def _without(content: Any, keys: set[str]) -> Any:
    """A dump less some fields. The user's own names are keys of dictionaries, and so stay."""
    if not isinstance(content, dict):
        return content
    dropped = {key for key in keys & content.keys() if not isinstance(content[key], dict)}
    return {key: _without(value, keys) for key, value in content.items() if key not in dropped}


def _notes(results: Sequence[Result]) -> Iterator[Note]:
    """Each kind once, in the words of the first seed that has it."""
    for code in dict.fromkeys(note.code for each in results for note in each.notes):
        having = [(each, notes) for each in results if (notes := [x for x in each.notes if x.code == code])]
        (result, notes), alike = having[0], all(own == having[0][1] for _, own in having)
        whose = f" (Seed {result.seed}; {len(having)} of {len(results)} seeds have such a note.)"
        for note in notes:
            yield note.model_copy(update={"message": note.message + whose * (not alike or len(having) < len(results))})


def _caveats(results: Sequence[Result], runs: Sequence[Run], pooled: Mapping[str, Finding]) -> Iterator[Note]:
    settings, parts = results[0].settings, [findings_of(each) for each in results]
    names = {key for each in parts for key in each} - set(pooled)
    for key, finding in pooled.items():
        names |= {name for each in parts for name in each[key].conditions} - set(finding.conditions)
        names |= {value for each in parts for value in each[key].by or ()} - set(finding.by or ())
    if names:
        message = f"What only some seeds have is left out of the pooled result: {', '.join(sorted(names))}."
        yield Note(code="not-in-every-seed", message=message, count=len(names))
    if len({each.settings.get("data.seed") for each in results}) == 1 and settings.get("data.seed") is not None:
        message = "--data.seed fixes the training sample, so the pooled intervals do not cover the choice of it."
        yield Note(code="one-sample", message=message)
    elif {"fewer-train-tokens"} == {note.code for note in results[0].notes} & {"fewer-train-tokens", "dev-split"}:
        message = (
            "Every seed drew all of the training data, so they differ only in what was held out of it. Lower "
            "--data.max_train_tokens for the intervals to cover the choice of a sample."
        )
        yield Note(code="one-sample", message=message)
    if not runs:
        message = "The runs have no sums.safetensors, so the pooled intervals are built from their own, and are wider."
        yield Note(code="pooled-from-intervals", message=message)
    if results[0].data_digest is None:
        message = "Release 0.1 kept no digest of the data, so check that it did not change between these runs."
        yield Note(code="data-unchecked", message=message)
