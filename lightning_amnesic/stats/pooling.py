"""One result from the same study under several seeds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, TypeVar

from lightning_amnesic.errors import require
from lightning_amnesic.stats.estimates import estimate, placebo_effect
from lightning_amnesic.stats.ranking import ranking
from lightning_amnesic.stats.scores import Run, Scores
from lightning_amnesic.stats.verdict import judge
from lightning_amnesic.stored.results import (
    Evidence,
    Finding,
    LabelsResult,
    LayersResult,
    Note,
    Repeat,
    Result,
    ScanResult,
    Verdict,
    digests_of,
    findings_of,
)

R = TypeVar("R", bound=Result)

# What has no mean stays in the seeds' own folders.
_OF_ONE_RUN = {"curves", "examples", "generations", "confusion", "pairs", "steering"}
_FINDINGS = {"labels", "layers", "properties", "ranking", *Finding.model_fields}
_APART = {"notes", "settings", "seconds", "associations", *_FINDINGS, *_OF_ONE_RUN}
# Each seed must have had enough.
_LEAST = {("sizes", "sentences"), ("sizes", "audited"), ("sizes", "fitted"), ("holding", "free"), ("reached",)}


def pool(results: Sequence[R], runs: Sequence[Run]) -> R:
    """`runs` has each result's scores."""
    first = results[0]
    require(
        len(set(map(digests_of, results))) == 1,
        "The data, the model or the eraser changed between two seeds, so they cannot be pooled. Use a new --out.",
    )
    parts, seeds = [findings_of(each) for each in results], [each.seed for each in results]
    shared = [key for key in parts[0] if all(key in each for each in parts)]
    require(shared, "Nothing was measured under every seed. Raise --data.max_train_tokens, or any --top.")
    how = seeds, first.settings.get("resamples", 2000), first.scored_on == "agreement"
    findings = {key: _finding([each[key] for each in parts], [run[key] for run in runs], *how) for key in shared}
    content = _merged([each.model_dump(exclude_none=True, exclude=_APART) for each in results])
    content |= {"seed": first.seed, "seeds": seeds, "settings": {**first.settings, "seeds": seeds}}
    content["seconds"] = dict(sum((Counter(each.seconds) for each in results), Counter()))
    content["notes"] = [*_notes(results), *_caveats(results, findings)]
    if first.associations is not None:
        named = [{x.name: x.model_dump() for x in each.associations or ()} for each in results]
        content["associations"] = list(_merged(named).values())
    if isinstance(first, LabelsResult):
        content |= {"labels": findings, "layer": first.layer}
    elif isinstance(first, ScanResult):
        content |= {"properties": findings, "ranking": ranking(findings), "layer": first.layer}
    else:
        content |= {"layers": list(findings.values())} if isinstance(first, LayersResult) else dict(findings[""])
    return type(first)(**content)


def _finding(
    parts: Sequence[Finding], runs: Sequence[Scores], seeds: Sequence[int], resamples: int, agreement: bool
) -> Finding:
    means = _merged([part.model_dump(exclude_none=True, include={*Evidence.model_fields, "by"}) for part in parts])
    effects = {name: effect["second"] for name, effect in means["effects"].items()}
    estimates = estimate(runs, effects, resamples, seeds[0], agreement)
    by = {value: _updated(means["by"][value], fields) for value, fields in (estimates.pop("by") or {}).items()}
    content = means | _updated(means, estimates)
    content["verdicts"] = dict(Counter(part.verdict.outcome for part in parts).most_common())
    if "placebo" in content:
        own = placebo_effect(runs, content["deciding"]["measure"])
        content["placebo"] |= {"effect": None, "interval": None, **own}
    evidence = Evidence(**{key: value for key, value in content.items() if key != "by"})
    repeats = [
        Repeat(seed=seed, verdict=part.verdict, accuracy={name: x.accuracy for name, x in part.conditions.items()})
        for seed, part in zip(seeds, parts, strict=True)
    ]
    lost = evidence.contrast is None and any(part.contrast for part in parts)
    verdict = judge(evidence) if evidence.deciding and not lost else _shared_verdict(parts)
    return Finding.model_validate({**dict(evidence), "verdict": verdict, "by": by or None, "repeats": repeats})


def _shared_verdict(parts: Sequence[Finding]) -> Verdict:
    """Stored runs with no placebo keep their own verdicts. So do seeds whose shifts are of different labels."""
    cause = "The seeds evaluated different labels" if parts[0].deciding else "The stored seeds have no placebo"
    first = parts[0].verdict
    if len({(part.verdict.outcome, part.verdict.reason) for part in parts}) == 1:
        shared = first.model_dump(include={"outcome", "reason", "measure", "beyond", "basis"})
        return Verdict(**shared, explanation=f"{cause}, so their effects are not pooled. Each gives this verdict.")
    explanation = f"{cause}, so their effects are not pooled, and their verdicts differ."
    return Verdict(outcome="inconclusive", reason="too little data", explanation=explanation)


def _updated(means: Mapping[str, Any], estimates: Mapping[str, Any]) -> dict[str, Any]:
    """The pooled `estimates`, for the figures that the seeds report, beside the mean of their other fields.

    A mean of intervals is no interval, so a figure that has no pooled estimate is left out.
    """

    def entry(reported: Mapping[str, Any], pooled: Mapping[str, Any]) -> dict[str, Any]:
        others = {key: x for key, x in reported.items() if f"{key.removesuffix('_interval')}_interval" not in reported}
        return others | {key: x for key, x in pooled.items() if key.removesuffix("_interval") in reported}

    kinds = ("conditions", "effects")
    return dict(estimates) | {
        kind: {name: entry(fields, estimates[kind][name]) for name, fields in means[kind].items()} for kind in kinds
    }


def _merged(values: Sequence[Any], at: tuple[str, ...] = ()) -> Any:
    """The mean of numbers and the commonest of anything else, under the keys that every run has."""
    first = values[0]
    if isinstance(first, dict):
        shared = (key for key in first if all(key in each for each in values))
        return {key: _merged([each[key] for each in values], (*at, key)) for key in shared}
    if at[-1] == "seed_accuracies":
        return [draw for draws in values for draw in draws]
    if isinstance(first, list | tuple) and all(len(each) == len(first) for each in values):
        return [_merged(each, at) for each in zip(*values, strict=True)]
    if isinstance(first, bool):
        return 2 * sum(values) > len(values)
    if isinstance(first, int | float):
        mean = min(values) if at in _LEAST or len(set(values)) == 1 else fmean(values)
        return round(mean) if isinstance(first, int) else mean
    return max(values, key=values.count)


def _notes(results: Sequence[Result]) -> Iterator[Note]:
    """Each kind once, in the words of the first seed that has it."""
    for code in dict.fromkeys(note.code for each in results for note in each.notes):
        having = [(each, notes) for each in results if (notes := [x for x in each.notes if x.code == code])]
        (result, notes), alike = having[0], all(own == having[0][1] for _, own in having)
        whose = f" (Seed {result.seed}; {len(having)} of {len(results)} seeds have such a note.)"
        for note in notes:
            yield note.model_copy(update={"message": note.message + whose * (not alike or len(having) < len(results))})


def _caveats(results: Sequence[Result], pooled: Mapping[str, Finding]) -> Iterator[Note]:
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
