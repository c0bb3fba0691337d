"""The tables of one study."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lightning_amnesic.reporting import deciding, wording
from lightning_amnesic.reporting.across import seeds_table
from lightning_amnesic.reporting.chain import chain_table, pairs_table
from lightning_amnesic.reporting.position_map import position_table
from lightning_amnesic.reporting.ranking import estimates_table, skipped_table, study_ranking
from lightning_amnesic.reporting.replies import generations_table, steering_table
from lightning_amnesic.reporting.subgroup_tables import subgroup_tables
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import (
    capitalised,
    count,
    interval,
    number,
    percent,
    percent_interval,
    sentences,
)
from lightning_amnesic.stored.results import (
    Audit,
    Confusion,
    Finding,
    Findings,
    Holding,
    LayersResult,
    Measured,
    Result,
    RunResult,
    ScanResult,
)

MOST_CHANGES = 100


def tables(result: Result) -> dict[str, Table]:
    """Every table that `result` has data for.

    A run may have conditions, effects, audit, curves, by_label, confusion, examples, generations, steering and pairs.
    A labels study has labels. A layers study has layers, positions, recovery, and with `--parts` ranking and estimates.
    A scan has scan, ranking and skipped. Any study may have chain, by, by_conditions, rates, each rate's gaps, seeds,
    associations, notes and settings.
    """
    candidates: dict[str, Table | None]
    if isinstance(result, RunResult):
        candidates = {
            "conditions": _conditions(result),
            "effects": _effects(result),
            "audit": _audit(result.audit, result.holding) if result.audit else None,
            "curves": _curves(result),
            "by_label": _by_label(result),
            "confusion": _confusion(result.confusion) if result.confusion else None,
            "examples": _examples(result),
            "generations": generations_table(result),
            "steering": steering_table(result),
            "pairs": pairs_table(result),
        }
    else:
        candidates = {result.study: findings_table(result)}
        if isinstance(result, LayersResult):
            candidates |= {"positions": position_table(result), "recovery": _recovery(result)}
            candidates["estimates"] = estimates_table(result)
        if wording.is_ranked(result):
            candidates["ranking"] = study_ranking(result)
        if isinstance(result, ScanResult):
            candidates["skipped"] = skipped_table(result)
    candidates["chain"] = chain_table(result)
    candidates |= subgroup_tables(result) | {"seeds": seeds_table(result), "associations": _associations(result)}
    notes = [{"Note": note.message, "Count": count(note.count)} for note in result.notes]
    candidates["notes"] = Table.of("Notes", notes)
    candidates["settings"] = _settings(result)
    return {key: table for key, table in candidates.items() if table and table.rows}


def _associations(result: Result) -> Table:
    records = [
        {
            "Variable": variable.name,
            "Strength": number(variable.strength, 2),
            "Part": ", ".join(["task"] * variable.is_task + ["held"] * variable.held),
        }
        for variable in result.associations or ()
    ]
    caption = "The root of the share of the property's variance that each explains: 0 is none, and 1 is all."
    return Table.of("What the property goes with", records, caption)


def _task_measure_cells(measured: Measured, result: RunResult) -> dict[str, str]:
    """Cells for the measures that only this result's task has."""
    cells: dict[str, str] = {}
    for name in dict.fromkeys(name for condition in result.conditions.values() for name in condition.further()):
        value, bounds = measured.further().get(name, (None, None))
        heading = wording.MEASURE_HEADINGS.get(name) or capitalised(name.replace("_", " "))
        cells |= {heading: number(value), f"{heading} CI": interval(bounds)}
    return cells


def _conditions(result: RunResult) -> Table:
    score = wording.score_heading(result)
    conditions = {key: result.conditions[key] for key in wording.in_order(result.conditions)}
    records = [
        {
            "Condition": wording.condition_name(key),
            score: percent(condition.accuracy),
            f"{score} CI": percent_interval(condition.accuracy_interval),
            "KL": number(condition.kl),
            "KL CI": interval(condition.kl_interval),
            "Log-likelihood": number(condition.log_likelihood),
            "Log-likelihood CI": interval(condition.log_likelihood_interval),
            "Changed": percent(condition.changed),
            "Changed CI": percent_interval(condition.changed_interval),
            wording.log_odds_heading(result): number(condition.log_odds),
            f"{wording.log_odds_heading(result)} CI": interval(condition.log_odds_interval),
            **_task_measure_cells(condition, result),
            "Directions": count(condition.directions),
            "Variance removed": percent(condition.variance_removed, 1),
        }
        for key, condition in conditions.items()
    ]
    seeds = [
        f"{wording.condition_name(key)} is the mean of {len(accuracies)} {'draws' if result.seeds else 'seeds'}."
        for key, condition in conditions.items()
        if len(accuracies := condition.seed_accuracies or []) > 1
    ]
    units = f"{score} and variance in percent; KL from the unerased model and log-likelihood in nats."
    if "margin" in result.conditions.get("vanilla", Measured()).further():
        units += " Margin: the mean log-odds of the text over its foil, or of the answer over the likeliest wrong one."
    if any(condition.changed is not None for condition in result.conditions.values()):
        units += " Changed: the percentage of predictions that differ from Vanilla's."
    if "swap" in result.conditions:
        units += " A swap moves every text alike, so changing the text itself may change many more."
    if "placebo" in result.conditions and result.conditions["placebo"].log_odds is not None:
        units += " The interval of the placebo's shift is the range of meaningless properties."
    caption = sentences(
        units, wording.contrast_caption(result), wording.intervals_caption(result), wording.glossary([result]), *seeds
    )
    return Table.of(capitalised(wording.measure(result)), records, caption)


def _effects(result: RunResult) -> Table:
    records = [
        {
            "Difference": wording.effect_name(effect),
            "Points": percent(effect.accuracy),
            "Points CI": percent_interval(effect.accuracy_interval),
            "Nats": number(effect.log_likelihood),
            "Nats CI": interval(effect.log_likelihood_interval),
            "Changed": percent(effect.changed),
            "Changed CI": percent_interval(effect.changed_interval),
            **_task_measure_cells(effect, result),
        }
        for effect in (result.effects[key] for key in wording.in_order(result.effects))
    ]
    caption = f"Percentage points of {wording.measure(result)}, and nats of log-likelihood, on the same tokens."
    return Table.of("Paired differences", records, caption)


def _audit(audit: Audit, holding: Holding | None) -> Table:
    held = holding.audit if holding else None
    checks = {"Linear": audit.linear, "Fresh linear": audit.fresh, "MLP": audit.mlp}
    checks |= {"Within evaluation data": audit.evaluation.fresh} if audit.evaluation else {}
    checks |= {"Held, linear": held.linear, "Held, fresh linear": held.fresh} if held else {}
    checks |= {f"Other property: {name}": check for name, check in audit.other_properties.items()}
    records = [
        {
            "Probe": name,
            "Stage": stage,
            "Accuracy": percent(scores.accuracy),
            "Balanced accuracy": percent(scores.balanced_accuracy),
            "Explained variance": percent(scores.explained_variance),
            "Loss": number(scores.loss),
        }
        for name, check in checks.items()
        if check
        for stage, scores in [("before", check.before), ("after", check.after), ("constant", check.constant)]
    ]
    caption = sentences(
        f"On {audit.tokens:,} tokens that neither fitted the eraser nor chose its last round; accuracy in percent, "
        "loss in nats. Linear is trained on the eraser's own tokens, and fresh linear by cross-validation within the "
        "held-out ones. Complete erasure brings them down to the constant predictor.",
        "A number's loss is its squared error over its variance, and explained variance is in percent."
        if audit.linear.before.explained_variance is not None
        else "",
        "Held probes are told the held values, and their constant is a probe that knows nothing else." if held else "",
        f"A probe saves {percent(audit.encoded, 1)}% of the loss {percent_interval(audit.encoded_interval)}."
        if audit.encoded_interval
        else "",
        "A linear eraser promises nothing about an MLP." if audit.mlp else "",
        "A fall for another property is damage done to it." if audit.other_properties else "",
    )
    table = Table.of("Probes before and after erasure", records, caption)
    table.breaks = frozenset(range(3, len(records), 3))
    return table


def _curves(result: RunResult) -> Table:
    curves = {key: result.curves[key] for key in wording.in_order(result.curves)}
    records = [
        {
            "Condition": wording.condition_name(key),
            "Round": count(index),
            "Directions": count(directions),
            wording.score_heading(result): percent(accuracy),
            "Probe accuracy": percent(curve.probe[index]) if curve.probe and index < len(curve.probe) else "",
        }
        for key, curve in curves.items()
        for index, (directions, accuracy) in enumerate(zip(curve.directions, curve.accuracy, strict=True))
    ]
    return Table.of("After each INLP round", records, "In percent. Round 0 is before any erasure.")


def label_drops(result: RunResult) -> dict[str, float | None]:
    """Vanilla minus amnesic accuracy for each label, the largest first."""
    drops = {
        label: row.accuracy["vanilla"] - row.accuracy["amnesic"]
        if {"vanilla", "amnesic"} <= set(row.accuracy)
        else None
        for label, row in result.by_label.items()
    }
    return dict(sorted(drops.items(), key=lambda item: -(item[1] or 0)))


def _by_label(result: RunResult) -> Table:
    keys = wording.in_order(key for row in result.by_label.values() for key in row.accuracy)
    records = [
        {"Label": label, "Tokens": count(result.by_label[label].tokens)}
        | {wording.condition_name(key): percent(result.by_label[label].accuracy.get(key)) for key in keys}
        | {"Drop": percent(drop)}
        for label, drop in label_drops(result).items()
    ]
    caption = f"{capitalised(wording.measure(result))} in percent. Drop: Vanilla minus Amnesic, in points."
    return Table.of(f"{wording.score_heading(result)} by label", records, caption)


def tagging_note(confusion: Confusion) -> str:
    return f"How predictions were tagged: {confusion.tagged_by.removesuffix('.')}."


def _confusion(confusion: Confusion) -> Table:
    changes = [
        (amount, before, after)
        for before, row in zip(confusion.tags, confusion.counts, strict=True)
        for after, amount in zip(confusion.tags, row, strict=True)
        if amount
    ]
    changes.sort(key=lambda change: -change[0])
    records = [
        {"Before": before, "After": after, "Count": count(amount)} for amount, before, after in changes[:MOST_CHANGES]
    ]
    cut_note = f"The {MOST_CHANGES} commonest of {len(changes)} pairs." if changes[MOST_CHANGES:] else ""
    return Table.of("Tags of changed predictions", records, sentences(tagging_note(confusion), cut_note))


def _examples(result: RunResult) -> Table:
    records = [
        {
            "Context": sentences(example.left, f"[{example.word}]" if example.word else "", example.right),
            "Label": example.label or "",
            "Gold": example.gold,
            "Before": example.before,
            "After": example.after,
        }
        for example in result.examples
    ]
    return Table.of("Examples", records, "Predictions that erasure changed.")


def audit_cells(finding: Finding) -> dict[str, str]:
    audit = finding.audit
    return {
        "Left": percent(audit.left, 1) if audit else "",
        "Audit": "" if audit is None else "passed" if audit.passed else "failed",
    }


def findings_table(result: Findings) -> Table:
    """A row for each label, layer or property."""
    findings, unit = wording.findings_by_name(result), wording.finding_kind(result)
    keys = wording.in_order(key for finding in findings.values() for key in finding.conditions)
    effects = wording.in_order(key for finding in findings.values() for key in finding.effects)
    effect_names = {
        key: wording.effect_name(effect) for finding in findings.values() for key, effect in finding.effects.items()
    }
    records = []
    for name, finding in findings.items():
        if unit == "place":
            record = {"Layer": str(finding.layer), "Edit at": finding.edit_at or ""}
        else:
            record = {capitalised(unit): name}
        if finding.probe:
            record |= {"Directions": count(finding.directions), "Probe": percent(finding.probe.before)}
        for key in keys:
            condition = finding.conditions.get(key)
            record[wording.condition_name(key)] = percent(condition.accuracy) if condition else ""
        for key in keys:
            further = finding.conditions[key].further() if key in finding.conditions else {}
            record |= {
                f"{wording.condition_name(key)} {measure}": number(value) for measure, (value, _) in further.items()
            }
        for key in (
            key for key in ("counterfactual", "patch", "swap") if finding.contrast and key in finding.conditions
        ):
            edit, condition = wording.condition_name(key), finding.conditions[key]
            shift = f"{edit} {wording.log_odds_heading(finding).lower()}"
            record |= {f"{edit} changed": percent(condition.changed), shift: number(condition.log_odds)}
            record[f"{shift} CI"] = interval(condition.log_odds_interval)
        for key in effects:
            effect = finding.effects.get(key)
            record[effect_names[key]] = percent(effect.accuracy) if effect else ""
            record[f"{effect_names[key]} CI"] = percent_interval(effect.accuracy_interval) if effect else ""
        verdicts = {"Verdict": wording.verdict(finding.verdict), "Seeds": wording.counted_verdicts(finding)}
        records.append(record | audit_cells(finding) | deciding.cells(finding) | verdicts)
    caption = sentences(
        f"{capitalised(wording.measure(result))} in percent, and differences in points.",
        f"Probe: its {wording.probe_measure(findings.values())} before erasure."
        * any(x.probe for x in findings.values()),
        *dict.fromkeys(wording.contrast_caption(finding) for finding in findings.values()),
        wording.glossary(findings.values()),
        deciding.caption(findings.values()),
        wording.intervals_caption(result),
        wording.correction(findings.values())
        if wording.is_ranked(result)
        else f"Intervals are not corrected for the number of {unit}s.",
        wording.LEFT if any(finding.audit for finding in findings.values()) else "",
    )
    title = "Erasing each label against the rest" if unit == "label" else "Erasing at each layer"
    title = f"Every figure of each {unit}" if wording.is_ranked(result) else title
    return Table.of(title, records, caption)


def split_findings(table: Table) -> list[Table]:
    """A `findings_table` as two that fit a page: the paper's columns with the verdict, then the rest."""
    effects = [f"{first} minus Amnesic{end}" for first in ("Vanilla", "Rand") for end in ("", " CI")]
    swap = ["Swap", "Swap Rand minus Swap", "Swap Rand minus Swap CI", "Swap log-odds shift", "Swap score shift"]
    swap += ["Patch log-odds shift", "Patch score shift"]
    main = ["Vanilla", "Rand", "Amnesic", *effects, *swap, "Beyond placebo", "Beyond placebo CI", "Verdict", "Seeds"]
    rest = table.select(name for name in table.columns if name not in main)
    main.insert(0, "Edit at")
    return [
        table.select([*table.columns[:1], *main]),
        replace(rest, title=f"{table.title}, continued", caption=None),
    ]


def _recovery(result: LayersResult) -> Table | None:
    if (recovery := result.recovery) is None:
        return None
    layers = list(map(str, wording.layers(result)))
    rows = [[name, *map(percent, row)] for name, row in zip(layers, recovery.erased, strict=True)]
    caption = sentences(
        f"{capitalised(recovery.measure or 'accuracy')} in percent of a fresh {recovery.probe} probe at each column's "
        "layer.",
        "Erasure here is at the labelled words."
        if result.layers[0].edit_at and wording.position_setting(result, "edit_at") != "all"
        else "",
        "" if recovery.measure else f"The majority is {percent(recovery.majority)}.",
    )
    unerased = ["none", *map(percent, recovery.unerased)]
    return Table("Recovery after erasure", ["Erased at", *layers], [unerased, *rows], caption)


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield [f"{prefix}{key}", str(value)]


def _settings(result: Result) -> Table:
    fields = {"property", "masked", "backbone", "task", "scored_on", "corpus", "tokens", "precision", "seed"}
    fields |= {"commit", "adapter", "adapter_commit", "spacing", "data_digest", "model_digest"}
    values = result.settings | result.model_dump(include=fields, exclude_none=True)
    seconds = {step: number(taken, 1) for step, taken in result.seconds.items()}
    provenance = {"versions": result.versions, "hardware": result.hardware, "seconds": seconds}
    return Table("Settings", ["Setting", "Value"], [*_flattened(values), *_flattened(provenance)])
