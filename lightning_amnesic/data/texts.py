"""A text in any of its forms, as words and passages: a string, a list of words, a pair, or a chat's messages."""

from collections.abc import Mapping, Sequence

from lightning_amnesic.data.record import shown
from lightning_amnesic.data.values import as_words
from lightning_amnesic.data.written import ASSISTANT, Passage, located, plain
from lightning_amnesic.errors import require

Text = tuple[list[str], Sequence[Passage] | None]

PAIR = ("text", "text_pair")
_MESSAGE = {"role", "content"}


def as_text(value: object, place: str, written: object = None) -> Text:
    """`written` may hold a list of words as one string. A pair is a mapping with the keys `PAIR`."""
    if isinstance(value, Mapping) and value.keys() == set(PAIR):
        return _joined([(None, value[key]) for key in PAIR], place)
    if isinstance(value, list | tuple) and value and all(isinstance(each, Mapping) for each in value):
        return _joined([_message(each, place) for each in value], place)
    words = as_words(value, place)
    if isinstance(value, str):
        return words, plain(words, value)
    return words, plain(words, written) if isinstance(written, str) and located(words, written) else None


def _message(message: Mapping[str, object], place: str) -> tuple[str, str]:
    role, content = message.get("role"), message.get("content")
    others = [key for key, value in message.items() if key not in _MESSAGE and value is not None]
    require(
        isinstance(role, str) and isinstance(content, str) and not others,
        f"{place}: the message {shown(dict(message), 60)} is not just a role and a content. Give both as strings.",
    )
    # Templates know the usual roles in lower case only.
    usual = str(role).strip().lower()
    return usual if usual in ("system", "user", ASSISTANT) else str(role), str(content)


def _joined(parts: Sequence[tuple[str | None, object]], place: str) -> Text:
    words: list[str] = []
    passages, before = [], ""
    for role, part in parts:
        own = as_words("" if part is None else part, place)
        text = part if isinstance(part, str) else " ".join(own)
        gap = before[len(before.rstrip()) :] + text.removesuffix(text.lstrip())
        passages.append(Passage(text.strip(), len(own), role, gap=gap))
        words, before = words + own, text
    require(
        not words or all(each.words or each.role for each in passages),
        f"{place}: one text of the pair is empty. Fill it in, or leave out the row.",
    )
    return as_words(words, place), passages
