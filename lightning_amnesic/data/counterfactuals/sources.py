"""From the flags to each sentence's versions: word lists, pairs, a column or a function."""

from collections.abc import Sequence

from lightning_amnesic.data.counterfactuals import given
from lightning_amnesic.data.counterfactuals.versions import with_answer_marked, with_versions
from lightning_amnesic.data.counterfactuals.word_lists import Finder, read_lists
from lightning_amnesic.data.properties import means_a_function
from lightning_amnesic.data.raw_corpus import RawSplit
from lightning_amnesic.data.record import fields_of, listed, plain_key, shown, values_in
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.source import LabelOptions
from lightning_amnesic.errors import require
from lightning_amnesic.runtime.importing import column_function


def with_counterfactuals(
    parts: Sequence[Sequence[Sentence]], splits: Sequence[RawSplit], options: LabelOptions, score_at: str
) -> list[list[Sentence]]:
    """The sentences of each of `splits`, with the counterfactuals that the user named."""
    marked = [[with_answer_marked(each, score_at) for each in part] for part in parts]
    if options.substitute is not None:
        find = Finder(read_lists(options.substitute, options.encoding))
        made = [[find(each, score_at) for each in part] for part in marked]
        lack = "has words of just one class of --data.substitute. Check that the lists are spelt as the texts are"
    elif options.pair is not None:
        made = [given.from_pairs(part, score_at) for part in marked]
        lack = f"shares its {shown(options.pair)} with one that has another {options.property}. Check --data.pair"
    else:
        changes = _changes(options, splits)
        classes = None if options.numeric else sorted(values_in(each.labels for part in parts for each in part))
        made = [
            [given.from_changes(*row, changes, classes, score_at) for row in zip(part, split.records, strict=True)]
            for part, split in zip(marked, splits, strict=True)
        ]
        lack = f"has one value of {options.property} and a changed text. Check --data.counterfactual"
    require(any(each.versions for part in made for each in part), f"{splits[-1].where}: no text {lack}.")
    changed = [list(map(_without_copies, part)) for part in made]
    # If none differs, the user is checking that a text patched with itself changes nothing, and the verdict says so.
    return changed if any(each.versions for part in changed for each in part) else made


def _without_copies(sentence: Sentence) -> Sentence:
    """A rule that did not apply to a text gives it back as it was, and that is no counterfactual."""
    own = [each.text for each in sentence.written()]
    return with_versions(
        sentence, [x for x in sentence.versions if x.control or [y.text for y in x.sentence.written()] != own]
    )


def _changes(options: LabelOptions, splits: Sequence[RawSplit]) -> given.Changes:
    if callable(name := options.counterfactual):
        return given.by_function(name, "the counterfactual function")
    records = [record for split in splits for record in split.records]
    columns = list(dict.fromkeys(column for record in records for column in record.columns))
    if plain_key(name) in columns:
        return given.in_column(name, f"{plain_key(name)}_{plain_key(options.dev_property or options.property)}")
    require(
        means_a_function(name, records),
        f"{splits[-1].where} has no column {shown(name)}. Set --data.counterfactual to one that it has "
        f"({listed([*columns, *fields_of(records)], 30) or 'none'}), to module.function, to auto or to none.",
    )
    function = column_function(name, f"--data.counterfactual {name}")
    return given.by_function(function, name)
