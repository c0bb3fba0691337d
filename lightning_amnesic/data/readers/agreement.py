"""The agreement items of Gulordava et al. (2018): a table with a row for the right verb and one for the wrong."""

import csv
from collections.abc import Iterator

from lightning_amnesic.data.record import Column, Record
from lightning_amnesic.data.textfile import TextFile

_CUE_IS_A_NOUN = "L__NOUN"


def read(file: TextFile) -> Iterator[Record]:
    """The items whose cue is a noun. In the others it is a verb."""
    rows = csv.DictReader((line for _, line in file.lines()), delimiter="\t")
    try:
        for right, wrong in zip(rows, rows, strict=True):
            if (right["class"], wrong["class"], right["sent"]) != ("correct", "wrong", wrong["sent"]):
                raise ValueError("the two rows are not one item's")
            if right["pattern"].startswith(_CUE_IS_A_NOUN):
                yield _item(right, wrong["form"], file.place(rows.line_num - 1))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, csv.Error) as error:
        raise file.error(rows.line_num, "this is not a pair of rows of generated.tab. Restore the file.") from error


def _item(row: dict[str, str], wrong: str, place: str) -> Record:
    words, verb = row["sent"].removesuffix("<eos>").split(), int(row["len_prefix"])
    subject = verb - int(row["len_context"])
    # In a generated sentence the verb is another word than the one that is tested.
    words[verb] = row["form"]
    number: Column = [row["correct_number"].capitalize() if i == subject else None for i in range(len(words))]
    columns = {"subject": str(subject), "verb": str(verb), "wrong": wrong, "attractors": row["n_attr"]}
    return Record(words, {"number": number, **columns, "kind": row["type"], "template": row["constr_id"]}, place)
