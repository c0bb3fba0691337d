"""What a text is scored against where it has no choice: a query or a document, or an answer that lies within it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lightning_amnesic.data.numbers import is_number, without_point
from lightning_amnesic.data.record import Record, column_key, plain_name, shown
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.written import Span, with_spans
from lightning_amnesic.errors import AmnesicError, require

GOLD_SPAN = "(span)"
"""The name of the positions of the words that hold the answer. They follow it into a counterfactual."""
_START = "answer_start"
_GRADES = {"true": 1, "false": 0}
_SLIPS = 0.1  # where more labels than this are no grades, they are similarities


def relevance_of(sentence: Sentence, graded: bool) -> int | None:
    """Its gold answer as a grade from 0, or None for any other label, such as a similarity of 3.8.

    If the data is not `graded`, every row is relevant. If it is, one with no label or a negative one is not.
    """
    if not isinstance(gold := sentence.targets, str):
        return int(not graded) if gold is None else None
    return max(int(float(gold)), 0) if is_number(gold) and float(gold).is_integer() else _GRADES.get(gold.lower())


def is_ranking(sentences: Sequence[Sentence], graded: bool) -> bool:
    """Whether documents can be ranked: the labels are grades, and pairs of texts come as lists for each query."""
    grades = [relevance_of(each, graded) for each in sentences]
    odd = [each for each, grade in zip(sentences, grades, strict=True) if grade is None]
    if odd and len(odd) <= _SLIPS * len(sentences):
        raise AmnesicError(
            f"{odd[0].place}: the relevance {shown(odd[0].targets)} is no whole number, as nearly all the others are. "
            "Correct it, or leave out --data.target."
        )
    if odd or not any(grades):
        return False
    queries = Counter(each.written()[0].text for each in sentences if len(each.written()) == 2)
    return bool(sentences[0].references) or (0 in grades and queries.total() == len(sentences) > len(queries))


def start_column(answer: str) -> str:
    """Where the answer's first character is given. Beside SQuAD's `answers.text`, that is `answers.answer_start`."""
    beside = re.sub(r"(?i)(?<=\.)text\b(?!.*\.)", _START, plain_name(answer))
    return beside if beside != plain_name(answer) else _START


def with_gold_span(sentence: Sentence, record: Record, column: str) -> Sentence:
    """Of several places that have the first answer, the one nearest any `answer_start`, or else the first as a word."""
    if len(sentence.written()) != 2:
        return sentence
    (question, _), (context, spans) = with_spans(sentence.words, sentence.written())
    answer = sentence.references[0]
    starts = [match.start() for match in re.finditer(f"(?={re.escape(answer)})", context.text)]
    require(starts, f"{record.place}: the answer {shown(answer)} is not in the context. Spell it as it stands there.")
    names = (column_key(start_column(column)), _START, f"answers.{_START}")
    given = next(filter(None, map(record.columns.get, names)), "")
    if (stated := without_point(str(given[0] if isinstance(given, list) else given))).isdecimal():
        start = min(starts, key=lambda start: abs(start - int(stated)))
    else:
        whole = re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", context.text)
        start = whole.start() if whole else starts[0]
    words = [question.words + i for i, (low, high) in enumerate(spans) if high > start and low < start + len(answer)]
    return replace(sentence, positions={**sentence.positions, GOLD_SPAN: words})


def answer_span(sentence: Sentence) -> Span:
    """The answer's characters in the context. Where a counterfactual reworded it, those of the new words."""
    if not (words := sentence.positions.get(GOLD_SPAN)):
        return 0, 0
    (question, _), (context, spans) = with_spans(sentence.words, sentence.written())
    low, high = spans[words[0] - question.words][0], spans[words[-1] - question.words][1]
    if (start := context.text.find(answer := sentence.references[0], low, high)) >= 0:
        return start, start + len(answer)
    inner = re.compile(r"\w(.*\w)?", re.DOTALL).search(context.text, low, high)
    return inner.span() if inner else (low, high)
