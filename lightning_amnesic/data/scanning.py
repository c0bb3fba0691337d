"""Reading a corpus for `amnesic scan`: one frame of sentences that holds every property, and a corpus for each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lightning_amnesic.data.association import determines
from lightning_amnesic.data.checks import check_labels
from lightning_amnesic.data.groups import constant_within, grouping_note, pairs_of
from lightning_amnesic.data.limits import LEAST_SENTENCES
from lightning_amnesic.data.properties import FromColumn, Property
from lightning_amnesic.data.raw_corpus import RawCorpus
from lightning_amnesic.data.record import RAW, Column, listed, plain_key, shown, values_in
from lightning_amnesic.data.scanned_columns import ALL_COLUMNS, CHANGED_TEXT, PAIR, Candidate, candidates
from lightning_amnesic.data.sentence import Corpus, Scan, Scanned, Sentence
from lightning_amnesic.data.source import AUTO, NONE, TEXT, WORD, LabelOptions
from lightning_amnesic.data.splitting import StudyNeeds
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note

_EVERY_TEXT, _PAIRED = "(every text)", "(pair)"
_Read = Callable[[RawCorpus, LabelOptions], Corpus]


def scanned(
    raw: RawCorpus, options: LabelOptions, needs: StudyNeeds, read: _Read, in_memory: Mapping[str, Property] | None
) -> Corpus:
    """The first frame, with the `scan`. `read` splits and labels records."""
    require(
        options.counterfactuals in (None, "pair") and not options.dev_property,
        "Word lists, --data.counterfactual and --data.dev_property are about one property. In a scan, give a "
        f"property's changed texts in a column NAME{CHANGED_TEXT}, or its pairs in NAME{PAIR}.",
    )
    columns, skipped = candidates(raw, options, needs, in_memory)
    missing = options.missing and [
        entry for x in options.missing for entry in ([x] if x == AUTO or "=" in x else (f"{y}={x}" for y in columns))
    ]
    options, size = replace(options, missing=missing), len(raw.train.records)
    groups = constant_within({name: x.labels[:size] for name, x in columns.items()}, raw.splits)
    frames: dict[str | None, Corpus] = {}
    found, notes = dict[str, Scanned](), list[Note]()
    for name, column in columns.items():
        group = groups.get(name) if options.group == AUTO else None
        if group not in frames:
            frames[group] = _frame(raw, options, columns, group, needs, read)
        try:
            paired = _with_counterfactuals(raw, options, name, columns, in_memory, notes) if needs.few_answers else None
            if paired:
                found[name] = Scanned(read(paired[0], replace(paired[1], numeric=column.numeric)), None)
            else:
                found[name] = _within(frames[group], name, column, group, raw)
        except AmnesicError as error:
            if needs.properties != ALL_COLUMNS:
                raise
            skipped[name] = str(error).removeprefix(f"{raw.train.where}: ")
    reasons = " ".join(f"{shown(name)}: {reason}" for name, reason in list(skipped.items())[:5])
    require(found, f"{raw.train.where} has no column to scan. Add one with a label for each text or word. {reasons}")
    notes += [
        grouping_note(group).model_copy(update={"message": f"{name}: {grouping_note(group).message}"})
        for name in found
        if options.group == AUTO and (group := groups.get(name))
    ]
    first = frames.get(None) or next(iter(frames.values()))
    return replace(first, scan=Scan(found, skipped), notes=[*first.notes, *notes])


def _with_column(raw: RawCorpus, name: str, cells: Sequence[Column]) -> RawCorpus:
    rest = iter(cells)
    train, *dev = (
        replace(split, records=[replace(x, columns={**x.columns, name: next(rest)}) for x in split.records])
        for split in raw.splits
    )
    return replace(raw, train=train, dev=next(iter(dev), None))


def _frame(
    raw: RawCorpus,
    options: LabelOptions,
    columns: Mapping[str, Candidate],
    group: str | None,
    needs: StudyNeeds,
    read: _Read,
) -> Corpus:
    """Its own labels mean nothing. They are on every word, so that its sample has the rows of all the properties."""
    of_texts, records = needs.pools or any(x.of_texts for x in columns.values()), raw.records
    labels: list[Column] = ["ab"[i % 2] if of_texts else ["ab"[i % 2]] * len(x.words) for i, x in enumerate(records)]
    own = replace(
        options,
        property=RAW + _EVERY_TEXT,
        numeric=False,
        hold=[*options.hold, *columns],
        group=RAW + group if group else options.pair if options.group == AUTO else options.group,
        level=options.level and (TEXT if of_texts else WORD),
        counterfactual=NONE,
        pair=None,
    )
    frame = read(_with_column(raw, _EVERY_TEXT, labels), own)
    held = [
        x._replace(numeric=columns[x.name].numeric, needed=False, scanned=True) if x.name in columns else x
        for x in frame.held
    ]
    return replace(frame, held=held, holds_nothing=not options.hold, associations=(), text_columns={})


def _within(frame: Corpus, name: str, column: Candidate, group: str | None, raw: RawCorpus) -> Scanned:
    """The frame's sentences with one property's labels. It holds the others, but for any that determine it."""

    def labelled(sentence: Sentence) -> Sentence:
        own = sentence.others[name]
        return replace(sentence, labels=own if own or column.of_texts else [None] * len(sentence.words))

    train = list(map(labelled, frame.train))
    dev = train if frame.cross_fitted else list(map(labelled, frame.dev))
    check_labels(train, [] if frame.cross_fitted else dev, name, raw.train.where, raw.splits[-1].where, column.numeric)
    others = [x for x in frame.held if not (x.scanned and (x.name == name or plain_key(x.name) == group))]
    twins = [x.name for x in others if x.scanned and determines(x.name, train, column.numeric)]
    held = [x for x in others if x.name not in twins]
    own = replace(frame, train=train, dev=dev, numeric=column.numeric, of_texts=column.of_texts, held=held, notes=())
    return Scanned(own, frame, twins)


def _with_counterfactuals(
    raw: RawCorpus,
    options: LabelOptions,
    name: str,
    columns: Mapping[str, Candidate],
    in_memory: Mapping[str, Property] | None,
    notes: list[Note],
) -> tuple[RawCorpus, LabelOptions] | None:
    """How to read a property with its counterfactuals, if it has enough for a verdict. If not, `notes` may say so."""

    def key(name: str) -> str:
        reader = (in_memory or {}).get(name)
        return reader.name if isinstance(reader, FromColumn) else name

    records, labels = raw.splits[-1].records, columns[name].labels
    own, count = replace(options, property=key(name), pair=None), 0
    changed, pair = (plain_key(key(name) + ending) for ending in (CHANGED_TEXT, PAIR))
    if options.counterfactual == NONE:
        return None
    if any(changed in record.columns for record in records):
        own, count = replace(own, counterfactual=changed), sum(bool(x.columns.get(changed)) for x in records)
    elif (has_own := any(pair in record.columns for record in records)) or options.pair:
        ids = [x for split in pairs_of(raw.splits, replace(options, pair=pair) if has_own else options) for x in split]
        if not has_own:  # two versions of a text are a pair for this property if they agree in all the others
            rest = zip(*(x.labels for other, x in columns.items() if other != name), ids, strict=True)
            ids = [row[-1] and repr([sorted(values_in([cell])) for cell in row]) for row in rest]
        values: dict[str | None, set[str]] = defaultdict(set)
        for each, label in zip(ids[-len(records) :], labels[-len(records) :], strict=True):
            values[each] |= values_in([label]) if each else set()
        raw, own = _with_column(raw, _PAIRED, ids), replace(own, pair=_PAIRED)
        count = sum(len(each) > 1 for each in values.values())
    if 0 < count < LEAST_SENTENCES:
        message = f"{listed([name])} has {count} counterfactuals, and a verdict needs {LEAST_SENTENCES}."
        notes.append(Note(code="few-counterfactuals", message=f"{message} It is judged without them.", count=count))
    return (raw, own) if count >= LEAST_SENTENCES else None
