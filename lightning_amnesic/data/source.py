"""Where the sentences come from, and which of their columns matter."""

import builtins
import io
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lightning_amnesic.data.answers import AnswerColumns
from lightning_amnesic.data.catalog import BUILT_IN, NAMES, SAMPLE, is_named
from lightning_amnesic.data.matching import start_column
from lightning_amnesic.data.missing import AUTO
from lightning_amnesic.data.paths import compiled
from lightning_amnesic.data.positions import ALL, KEYWORDS, LABELLED, SCORED
from lightning_amnesic.data.record import ENTITIES, column_key, plain_name
from lightning_amnesic.data.target_map import TargetMap, as_target_map
from lightning_amnesic.errors import AmnesicError, require, unknown

FORMATS = ("conllu", "ontonotes", "trees", "columns", "jsonl", "csv", "excel", "text", "tagged", "parquet")
TEXT, WORD = "text", "word"
NONE = "none"
_LISTED_WORDS = "the listed words"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
EVERY_FIELD = "(every field)"
"""As the name of a column, this asks for all the fields of nested cells."""


class NamedColumn(NamedTuple):
    """A name that a flag gave, which may be a column or a path into one."""

    name: str
    flag: str

    @property
    def path(self) -> str:
        """The name without `column:` or `ner:` before it."""
        name = plain_name(self.name).strip()
        return name[len(ENTITIES) :] if name.lower().startswith(ENTITIES) else name

    @property
    def key(self) -> str:
        return column_key(self.path)


@dataclass(frozen=True)
class LabelOptions:
    """The fields of `Source` that say what to take from the records. They also apply to sentences in memory.

    `edit_at` is a list, since one study can edit at several places. `model_classes` are a classifier's class names,
    and `gold` is a column that has them, where there is no `target`. With `label_sets`, a gold answer is a set of them.
    """

    property: str
    target: str | None
    numeric: bool
    edit_at: Sequence[str]
    score_at: str
    foil: str | None
    hold: Sequence[str]
    group: str | None
    label_at: str | None
    by: str | None
    level: str | None
    missing: Sequence[str] | None
    dev_property: str | None = None
    model_classes: Collection[str] = ()
    counterfactual: str | Callable[..., object] = AUTO
    pair: str | None = None
    substitute: Mapping[str, Any] | str | None = None
    encoding: str | None = None
    gold: str | None = None
    answers: AnswerColumns | None = None
    target_map: TargetMap | None = None
    label_sets: bool = False

    @builtins.property
    def counterfactuals(self) -> str | None:
        """The name of the flag that gives the user's own counterfactuals, if one does."""
        given = {
            "substitute": self.substitute is not None,
            "pair": self.pair is not None,
            "counterfactual": self.counterfactual not in (AUTO, NONE),
        }
        flags = [name for name, is_given in given.items() if is_given]
        require(
            len(flags) + (self.counterfactual == NONE) < 2,
            "--data.counterfactual, --data.pair and --data.substitute each say where the counterfactuals come from. "
            "Give only one.",
        )
        return next(iter(flags), None)

    @builtins.property
    def position_columns(self) -> dict[str, str]:
        """Each column that holds positions, with the flag that names it."""
        flags = {**dict.fromkeys(self.edit_at, "edit_at"), self.score_at: "score_at", self.label_at or ALL: "label_at"}
        return {name: flag for name, flag in flags.items() if name not in KEYWORDS}

    @builtins.property
    def needs_dev_labels(self) -> bool:
        """Whether the labels decide which words are edited or scored."""
        return LABELLED in self.edit_at or (self.score_at == LABELLED and not (self.foil or self.answers))


@dataclass(frozen=True)
class Source:
    """The corpus and the property to read from it.

    Args:
        corpus: A named corpus: sample, ud-english-ewt, uner-english-ewt or gum; or named items: sample-agreement,
            sample-pairs, sample-gender, sample-indirect-objects, sample-moods, sample-profiles, agreement or
            blimp/PARADIGM.
        root: A local copy of the named corpus, or a folder that holds one, to read in place of a download.
        train: Your own training file or folder. It overrides the corpus.
        dev: Your own evaluation file or folder, or a named corpus. Without one, your training data is split by
            sentence.
        property: What to erase: c-pos, f-pos, upos, dep, ner, phrase-start, phrase-end, position, word-length,
            sentence-length, a feature such as feats:Number or feats:Number@NOUN, a column's name, or the import path
            of a labelling function. Wherever a column is named, a path such as meta.source reaches a nested field.
        target: For a classifier, the column with the task's gold answer, one a text or one a word.
        format: conllu, ontonotes, trees, columns, jsonl, csv, excel, text, tagged or parquet. By default it is
            detected, but for text and tagged.
        encoding: The files' text encoding, such as cp1252. By default UTF-8, or what a byte-order mark says.
        text_column: The column with the text or its words. By default words, tokens, text, sentence or the like.
            Two, such as `[premise, hypothesis]`, are a pair.
        sentence_column: In a table with a row for each word, the column that says which sentence it belongs to, or
            several that do so together.
        dataset: A Hugging Face data set, by hub name or folder. It overrides the corpus.
        dataset_config: The data set's configuration, such as en_ewt.
        dataset_revision: The data set's branch or commit, such as refs/convert/parquet.
        train_split: The data set's split to fit on.
        dev_split: The data set's split to evaluate on. By default validation or dev, else a part of the training split.
        dev_fraction: The share of sentences kept for evaluation when there is no dev file or split. By default a fifth,
            or a half where you give counterfactuals. Without it, a small file is cross-fitted, so that every text is
            evaluated.
        numeric: Whether the property's values are numbers, such as a position or a score, and not classes.
        edit_at: Where edits apply: `labelled` words, `all`, the `last`, the place that is `scored`, or a column with
            a word's index from 0, a list of them, or a boolean for each word.
        score_at: Which words are predicted: `labelled`, `all`, the `last`, or such a column.
        foil: The column with the wrong alternative to the scored word, or to the whole text. The task becomes a choice.
            With `answer`, one or several columns, whose cells may each hold several wrong answers.
        dev_property: The property's name in the evaluation data, where it differs.
        hold: Properties or columns to hold fixed while the property is erased: a list, or `[]` for none. `auto` stands
            for a classifier's gold answer: the target, or else a column in the model's own class names.
        group: A column such as a document's id, or `document` for a treebank's own. No split, fold or resample cuts
            a group. `auto` takes a column within which the label is constant, such as the author, and null takes none.
        chat_template: Put each text, as the user's message, or a `messages` column through the model's chat template.
        label_at: Where a whole text's label sits: on `all` its words, on the `last`, or at a column's positions. In a
            chat that awaits a reply, `last` is the default, and means the template's last token.
        by: A column of the evaluation data, such as a genre or a count of attractors, to break the results down by.
        header: `false` for a table with no header, whose columns are then column1, column2 and so on.
        delimiter: What separates a table's cells, such as `;`, `tab` or `space`; or a tagged word from its tag.
        labels: A file with a line of labels for each line of --data.train. Their property is `label`.
        dev_labels: The same for --data.dev.
        sheet: A workbook's sheet. By default the first.
        dev_sheet: The sheet of --data.dev, where it differs.
        level: Whether a cell such as `very good` is one label for the `text`, or a label for each `word`.
        missing: The cells that mean no value, such as `[auto, 999]`, or `[]` for none. `auto`, the default, stands
            for NA, NaN, null and the like. A cell is the property's, unless it names a column, as in `age=999`.
        template_args: Keywords for the chat template, such as `{enable_thinking: false}`.
        counterfactual: Each text with the property changed: a column, module.function, or `none`. With `auto`, where
            a task has few answers and a few words of each text are labelled, words of another class are put in.
        pair: A column. Rows that share a value are versions of one text, and an empty cell is in no pair.
        substitute: Word lists, such as `{female: [she, Mary], male: [he, John]}`, or a table with a column for each
            class. They label the words and make the counterfactuals. Words at the same place are partners.
        answer: The column with the right answer to each text, which is then a prompt. With `options`, it names the
            right one by its index, its letter or its text. For a question and its context, it is a stretch of that.
        options: The columns with a prompt's possible answers, or one column with a list of them.
        document: For an embedding model, the column with the document that each text, as a query, is matched with.
        query: The same where the texts are the documents. In both, `target` may grade the relevance.
        target_map: The model's class for each gold answer, such as `{good: POSITIVE, bad: NEGATIVE, unsure: null}`.
            With null, a text has no gold answer.
        rows: The key or path under which a JSON object keeps the rows, such as `samples` or `data[].paragraphs[]`. By
            default its only list of objects.
        dev_rows: The same for --data.dev, where it differs.
    """

    corpus: str = SAMPLE
    root: str | None = None
    train: str | None = None
    dev: str | None = None
    property: str = "c-pos"
    target: str | None = None
    format: str | None = None
    encoding: str | None = None
    text_column: list[str] | str | None = None
    sentence_column: list[str] | str | None = None
    dataset: str | None = None
    dataset_config: str | None = None
    dataset_revision: str | None = None
    train_split: str = "train"
    dev_split: str | None = None
    dev_fraction: float | None = None
    numeric: bool = False
    edit_at: str = LABELLED
    score_at: str = LABELLED
    foil: list[str] | str | None = None
    dev_property: str | None = None
    hold: list[str] | str = AUTO
    group: str | None = AUTO
    chat_template: bool = False
    label_at: str | None = None
    by: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    labels: str | None = None
    dev_labels: str | None = None
    sheet: str | None = None
    dev_sheet: str | None = None
    level: str | None = None
    missing: list[str | float] | str | float | None = None
    template_args: dict[str, Any] | None = None
    counterfactual: str = AUTO
    pair: str | None = None
    substitute: dict[str, list[str | None]] | str | None = None
    answer: str | None = None
    options: list[str] | str | None = None
    document: str | None = None
    query: str | None = None
    target_map: dict[Any, Any] | None = None
    rows: str | None = None
    dev_rows: str | None = None

    def __post_init__(self) -> None:
        if self.target_map is not None:
            object.__setattr__(self, "target_map", as_target_map(self.target_map))
        # An unset shell variable gives an empty value, which must not fall back to the sample.
        for name, value in vars(self).items():
            filled = value is None or (str(value) if name == "delimiter" else str(value).strip())
            require(filled, f"--data.{name} is empty. Give it a value or leave it out.")
        if not is_named(self.corpus):
            raise unknown("corpus", self.corpus, NAMES)
        if self.format is not None and self.format not in FORMATS:
            raise unknown("format", self.format, FORMATS)
        require(not (self.train and self.dataset), "--data.train and --data.dataset are both set. Give only one.")
        require(not (self.dev and self.dev_split), "--data.dev and --data.dev_split are both set. Give only one.")
        require(
            self.dataset or not (self.dataset_config or self.dataset_revision),
            "--data.dataset_config and --data.dataset_revision describe a data set. Name it with --data.dataset.",
        )
        require(
            self.train or self.dataset or (self.train_split == "train" and not self.dev_split),
            "--data.train_split and --data.dev_split describe a data set. Name it with --data.dataset.",
        )
        require(
            not self.root or any(is_named(name) and name not in BUILT_IN for name in (self.corpus, self.dev or "")),
            "--data.root is a copy of a named corpus. Name it with --data.corpus, or give files with --data.train.",
        )
        require(self.property.lower() != "feats:", "--data.property feats: names no feature. Write feats:Number.")
        require(self.score_at != SCORED, "--data.score_at scored names no word. Give labelled, all, last or a column.")
        require(self.label_at not in (LABELLED, SCORED), "Give --data.label_at all, last or a column.")
        require(
            self.text_column is None or len(set(self.text_columns)) == len(self.text_columns) in (1, 2),
            f"--data.text_column is {self.text_column}. Name one column, or two for a pair of texts.",
        )
        require(
            not (self.text_columns[1:] and self.sentence_column),
            "A pair of texts needs a row for each pair. Leave out --data.sentence_column.",
        )
        require(
            self.chat_template or not self.template_args,
            "--data.template_args goes to the chat template. Add --data.chat_template true, or leave it out.",
        )
        self._check_answers()
        require(self.level in (None, TEXT, WORD), f"--data.level is {self.level!r}. Give text or word.")
        delimiter = self.delimiter_character
        require(
            not delimiter or (len(delimiter) == 1 and delimiter not in '"\r\n'),
            f"--data.delimiter is {self.delimiter!r}. Give one character, tab or space.",
        )
        require(self.train or not self.labels, "--data.labels goes with --data.train. Give that, or --data.dev_labels.")
        require(
            self.dev or not (self.dev_labels or self.dev_sheet or self.dev_rows),
            "--data.dev is not set. Name the file to evaluate on.",
        )
        for flag, path in (("rows", self.rows), ("dev_rows", self.dev_rows)):
            require(
                path is None or compiled(path),
                f"--data.{flag} {path} is no path. Write a key, or keys such as data[].paragraphs[], and put one that "
                'has other marks than letters, digits and _ in double quotation marks, as in data."test-set".',
            )
        dev_share(self.dev_fraction, self.label_options())
        require(
            self.label_options().counterfactuals != "substitute" or not (self.dev_property or self.level == TEXT),
            "--data.substitute labels the words itself. Leave out --data.dev_property and --data.level.",
        )
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding=self.encoding)
            except (LookupError, ValueError) as error:
                raise AmnesicError(
                    f"Unknown encoding {self.encoding!r}. Give --data.encoding a name such as utf-8 or cp1252."
                ) from error

    def _check_answers(self) -> None:
        require(
            sum(each is not None for each in (self.answer, self.document, self.query)) < 2,
            "--data.answer, --data.document and --data.query each say what a text is scored against. Give only one.",
        )
        if self.answer is None:
            require(not self.options, "--data.options needs to know the right one. Name its column in --data.answer.")
            require(
                not self.foils[1:], "Several foils are wrong answers. Name the right one's column in --data.answer."
            )
            return
        require(
            not (self.foils and self.options),
            "--data.answer goes with the wrong answers in --data.foil, or with all in --data.options. Give only one.",
        )
        require(self.score_at == LABELLED, "With --data.answer, the answers are scored. Leave out --data.score_at.")
        require(
            not self.sentence_column, "--data.answer needs a row for each prompt. Leave out --data.sentence_column."
        )

    @builtins.property
    def foils(self) -> list[str]:
        return _listed(self.foil)

    @builtins.property
    def answers(self) -> AnswerColumns | None:
        if other := self.document or self.query:
            return AnswerColumns(other, flag="document" if self.document else "query")
        return AnswerColumns(self.answer, self.foils, _listed(self.options)) if self.answer else None

    @builtins.property
    def property_name(self) -> str:
        """Word lists need no property. The defaults of the command and of the Python API do not describe them."""
        return _LISTED_WORDS if self.substitute is not None and self.property in ("c-pos", "label") else self.property

    @builtins.property
    def text_columns(self) -> list[str]:
        return _listed(self.text_column)

    @builtins.property
    def sentence_columns(self) -> list[str]:
        return _listed(self.sentence_column)

    @builtins.property
    def named_columns(self) -> list[NamedColumn]:
        """Every name in the flags that may be a column, with the property's first."""
        flags = ["property", "dev_property", "target", "hold", "by", "group", "pair", "counterfactual", "text_column"]
        flags += [
            "sentence_column",
            "answer",
            "foil",
            "options",
            "document",
            "query",
            "edit_at",
            "score_at",
            "label_at",
        ]
        named = [NamedColumn(name, flag) for flag in flags for name in _listed(getattr(self, flag))]
        return named + ([NamedColumn(start_column(self.answer), "answer_start")] if self.answer else [])

    @builtins.property
    def delimiter_character(self) -> str | None:
        return self.delimiter and _DELIMITER_NAMES.get(self.delimiter, self.delimiter)

    def for_dev_file(self) -> "Source":
        """A source with the evaluation file, its labels, its sheet and its rows in place of the training file's."""
        return replace(
            self,
            train=self.dev,
            dataset=None,
            dataset_config=None,
            dataset_revision=None,
            labels=self.dev_labels,
            sheet=self.dev_sheet or self.sheet,
            rows=self.dev_rows or self.rows,
        )

    def label_options(self) -> LabelOptions:
        return LabelOptions(
            property=self.property_name,
            target=self.target,
            numeric=self.numeric,
            edit_at=[self.edit_at],
            score_at=self.score_at,
            foil=None if self.answer else next(iter(self.foils), None),
            answers=self.answers,
            hold=held_names(self.hold),
            group=self.group,
            label_at=self.label_at,
            by=self.by,
            level=self.level,
            missing=missing_cells(self.missing),
            dev_property=self.dev_property,
            counterfactual=self.counterfactual,
            pair=self.pair,
            substitute=self.substitute,
            encoding=self.encoding,
            target_map=self.target_map,
        )


@dataclass(frozen=True)
class StudySource(Source):
    """A source with the `further` columns that a study's own flags name, such as a scan's properties."""

    further: Sequence[NamedColumn] = ()

    @property
    def named_columns(self) -> list[NamedColumn]:
        return [*super().named_columns, *self.further]


def _listed(names: Sequence[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def missing_cells(missing: object) -> list[str] | None:
    """`--data.missing` as a list of strings. YAML or Python may have given one value, or numbers."""
    if missing is None:
        return None
    return [str(each).strip() for each in (missing if isinstance(missing, list | tuple) else [missing])]


def held_names(hold: Sequence[str] | str) -> list[str]:
    """`--data.hold` as a list with no repeats."""
    names = [hold] if isinstance(hold, str) else hold
    require(
        isinstance(names, list | tuple) and all(isinstance(name, str) and name.strip() for name in names),
        f"--data.hold is {hold!r}. Give a list of properties or columns, auto, or [] for none.",
    )
    return list(dict.fromkeys(names))


def dev_share(fraction: float | None, options: LabelOptions) -> float:
    """`--data.dev_fraction`, or its default."""
    if fraction is None:
        return 0.5 if options.counterfactuals else 0.2
    require(0 < fraction < 1, f"dev_fraction is {fraction}. Give a share between 0 and 1, such as 0.2.")
    return fraction
