"""`amnesic inspect`: a summary of the data, to look at before any model is loaded."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning_amnesic.data.checks import count_labels, is_whole_text
from lightning_amnesic.data.counterfactuals.from_data import from_own_words
from lightning_amnesic.data.groups import grouping_note
from lightning_amnesic.data.labelling import label
from lightning_amnesic.data.list_labels import with_text_labels
from lightning_amnesic.data.prompts import prompt_text
from lightning_amnesic.data.properties import property_names
from lightning_amnesic.data.reading import read_source
from lightning_amnesic.data.record import fields_of
from lightning_amnesic.data.rewording import bracketed, marked
from lightning_amnesic.data.sentence import Corpus, Sentence
from lightning_amnesic.data.source import AUTO, Source

_FIRST_SENTENCES = 3
_SHOWN_LABELS = 50
_SHOWN_WORDS = 40
_WIDTH = 100


def inspect_source(source: Source, *, cache_dir: Path) -> dict[str, Any]:
    """A summary of the training data, whole and unsplit, ready for JSON.

    `labels` counts words, or texts where `level` is "text". `dev` is there only if the source has dev data.
    """
    raw = with_text_labels(read_source(source, cache_dir), source.label_options())
    corpus = label(raw, replace(source.label_options(), group=None if source.group == AUTO else source.group))
    grouping = [grouping_note(corpus.constant_within)] if corpus.constant_within and source.group == AUTO else []
    first = corpus.train[:_FIRST_SENTENCES]
    return {
        **_counts(corpus.train, source),
        **({"dev": _counts(corpus.dev, source)} if corpus.dev else {}),
        "corpus": corpus.name,
        "demonstration": corpus.demonstration,
        "format": raw.train.format,
        "property": source.property_name,
        "level": "text" if is_whole_text(corpus.train) else "word",
        "numeric": source.numeric,
        "properties": list(dict.fromkeys([*property_names(raw.train.records), *fields_of(raw.train.records)])),
        **({"target_map": source.target_map} if source.target_map else {}),
        "notes": [note.model_dump() for note in (*corpus.notes, *grouping)],
        "first": [[list(pair) for pair in zip(s.words, s.word_labels(), strict=True)] for s in first],
        **_answers((corpus.dev or corpus.train)[:_FIRST_SENTENCES]),
        **_counterfactuals(corpus, source),
    }


def _answers(sentences: Sequence[Sentence]) -> dict[str, Any]:
    """The right one comes first."""
    first = [{"prompt": prompt_text(each), "answers": each.answers} for each in sentences if each.answers]
    return {"answers": first} if first else {}


def _counterfactuals(corpus: Corpus, source: Source) -> dict[str, Any]:
    """Those of the data that a study would evaluate on. Each text is in parts, of which every second is changed."""
    corpus = replace(corpus, dev=corpus.dev or corpus.train)
    if source.counterfactual == AUTO and not corpus.counterfactuals:
        corpus = from_own_words(corpus, source.score_at)
    if not (texts := [each for each in corpus.dev if each.versions]):
        return {}
    first = [
        {
            "text": marked(each, each.versions[0].sentence),
            "versions": [
                {"text": marked(x.sentence, each), "value": x.value, "control": x.control} for x in each.versions
            ],
        }
        for each in texts[:_FIRST_SENTENCES]
    ]
    return {"counterfactuals": {"source": corpus.counterfactuals, "texts": len(texts), "first": first}}


def _counts(sentences: Sequence[Sentence], source: Source) -> dict[str, Any]:
    counts = {
        "sentences": len(sentences),
        "words": sum(len(sentence.words) for sentence in sentences),
        "labels": dict(count_labels(sentences).most_common()),
    }
    if sizes := [len(sentence.answers) for sentence in sentences if sentence.answers]:
        counts["options"] = [min(sizes), max(sizes)]
    if source.target:
        counts["targets"] = dict(count_labels([Sentence(s.words, s.targets) for s in sentences]).most_common())
    return counts


def format_inspection(summary: Mapping[str, Any]) -> str:
    """`inspect_source`'s summary as plain text. Print it with no markup: tags can look like some."""
    splits = {"train": summary} | ({"dev": summary["dev"]} if "dev" in summary else {})
    kind = ", model-labelled, for demonstration" if summary["demonstration"] else ""
    lines = [f"{summary['corpus']} ({summary['format']}{kind})"]
    lines += [f"  {name:<5}  {p['sentences']:,} sentences, {p['words']:,} words" for name, p in splits.items()]
    if "dev" not in summary:
        lines.append("  dev    none given, so a study splits these sentences, or cross-fits them")
    labelled = {name: split["labels"] for name, split in splits.items() if split["labels"]}
    if summary["numeric"]:
        lines += ["", f"{summary['property']}: a number for each {summary['level']}"]
        lines += [f"  {name:<5}  {_range_and_mean(labels)}" for name, labels in labelled.items()]
    else:
        lines += ["", f"{summary['property']}: {len(summary['labels']):,} classes, a label for each {summary['level']}"]
        lines += _table(labelled)
    if "targets" in summary:
        lines += [
            "",
            "The task's gold answers",
            *_table({name: split["targets"] for name, split in splits.items() if split["targets"]}),
        ]
    if "target_map" in summary:
        renamed = (f"{answer} as {own or 'no gold answer'}" for answer, own in summary["target_map"].items())
        lines += _wrapped(f"--data.target_map reads {', '.join(renamed)}.")
    lines += ["", "First sentences"]
    for pairs in summary["first"]:
        lines += _wrapped(_example(pairs, summary["level"]))
    if "answers" in summary:
        sizes = " to ".join(map(str, dict.fromkeys(summary.get("dev", summary)["options"])))
        lines += ["", f"Prompts, each with {sizes} options"]
        for each in summary["answers"]:
            right, *wrong = map(repr, each["answers"])
            lines += _wrapped(f"{each['prompt']} | right: {right} | wrong: {', '.join(wrong)}")
    if changed := summary.get("counterfactuals"):
        only = " A study makes these for a classifier or a choice." * (changed["source"] == AUTO)
        lines += ["", f"Counterfactuals: {changed['texts']:,} texts have one.{only}"]
        for each in changed["first"]:
            lines += _wrapped(bracketed(each["text"]))
            for version in each["versions"]:
                name = "control" if version["control"] else version["value"] or "changed"
                lines += [f"  {line}" for line in _wrapped(f"{name}: {bracketed(version['text'])}")]
    lines += ["", "Properties in this data", *_wrapped(", ".join(summary["properties"]) or "none")]
    if summary["notes"]:
        lines += ["", "Notes", *(line for note in summary["notes"] for line in _wrapped(note["message"]))]
    return "\n".join(map(_printable, lines))


def _range_and_mean(counts: Mapping[str, int]) -> str:
    values = [float(value) for value in counts]
    mean = fmean(values, list(counts.values()))
    return f"{sum(counts.values()):,} values from {min(values):.6g} to {max(values):.6g}, mean {mean:.6g}"


def _table(counts: Mapping[str, Mapping[str, int]]) -> list[str]:
    labels = list(dict.fromkeys(label for split in counts.values() for label in split))
    names = {label: _printable(label)[:40] for label in labels[:_SHOWN_LABELS]}
    width = max(map(len, names.values()))
    totals = {name: sum(split.values()) for name, split in counts.items()}
    lines = ["  " + " " * width + "".join(f"{name:>11}{'':8}" for name in counts).rstrip()]
    for key, name in names.items():
        cells = (
            f"{split.get(key, 0):>11,}{split.get(key, 0) / totals[which]:>8.1%}" for which, split in counts.items()
        )
        lines.append(f"  {name:<{width}}{''.join(cells)}")
    return lines + ([f"  and {len(labels) - len(names):,} more"] if len(labels) > len(names) else [])


def _example(pairs: Sequence[Sequence[str | None]], level: str) -> str:
    rest = " ..." if len(pairs) > _SHOWN_WORDS else ""
    if level == "text":
        return f"{pairs[0][1] or '_'}: " + " ".join(str(word) for word, _ in pairs[:_SHOWN_WORDS]) + rest
    return " ".join(f"{word}/{tag or '_'}" for word, tag in pairs[:_SHOWN_WORDS]) + rest


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        _printable(text), _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def _printable(text: str) -> str:
    """Control characters in a corpus must not reach the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
