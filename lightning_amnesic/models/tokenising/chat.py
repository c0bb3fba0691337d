"""Renders a chat with its model's template, and finds where each message lies in the result."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from jinja2 import TemplateError

from lightning_amnesic.data.written import Passage, Span
from lightning_amnesic.errors import AmnesicError, one_line, require

# Replaces a message, to find the text that the template puts around it. No template has a private-use character.
_PLACEHOLDER = "\ue000{}\ue001"
_DATE_CODE = re.compile("%-?[aAbBcdDeFHIjmMpSTwxXyYzZ]")
DATE = date(2025, 1, 1)
"""The date that a template gets as today's, so that a study gives the same figures tomorrow."""


def prints_date(tokenizer: Any) -> bool:
    return "strftime_now" in str(tokenizer.chat_template)


def _with_fixed_date(tokenizer: Any) -> str:
    """The template, preceded by a macro that replaces transformers' `strftime_now` with one that gives `DATE`.

    It has to be a macro, because a template's arguments cannot hold a function.
    """
    template = tokenizer.get_chat_template()
    if not prints_date(tokenizer):
        return template
    replacements = "".join(
        f" | replace('{code}', '{DATE.strftime(code)}')" for code in set(_DATE_CODE.findall(template))
    )
    return "{% macro strftime_now(format) %}{{ format" + replacements + " }}{% endmacro %}\n" + template


def check_arguments(tokenizer: Any, arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that the template does not read, since it would be ignored silently."""
    for name in arguments:
        require(
            re.search(rf"\b{re.escape(name)}\b", str(tokenizer.chat_template)),
            f"The chat template of {tokenizer.name_or_path or 'this tokenizer'} has no argument {name!r}. Take it out "
            "of --data.template_args.",
        )


def rendered(
    tokenizer: Any, messages: Sequence[Passage], replies: bool, arguments: Mapping[str, Any], place: str
) -> str:
    """With `replies`, the text ends with the template's prompt for a reply. `place` locates the chat in errors."""
    chat = [{**json.loads(each.extra or "{}"), "role": each.role, "content": each.text} for each in messages]
    options = {"chat_template": _with_fixed_date(tokenizer), "tokenize": False, "add_generation_prompt": replies}
    try:
        return tokenizer.apply_chat_template(chat, **options, **arguments)
    except (TemplateError, ValueError, TypeError) as error:
        raise AmnesicError(
            f"{place}: the chat template refuses these messages ({one_line(error)}). Mend them."
        ) from error


def tokenised(
    tokenizer: Any, messages: Sequence[Passage], replies: bool, arguments: Mapping[str, Any], place: str
) -> tuple[list[int], list[Span], list[int]]:
    """The token ids, each token's span in the `rendered` text, and the offset at which each message starts."""
    contents = [message.text for message in messages]
    # An empty message, such as a call of a tool, stays empty, since a template may treat that case apart.
    placeholders = [replace(each, text=each.text and _PLACEHOLDER.format(i)) for i, each in enumerate(messages)]
    text, outline = (rendered(tokenizer, each, replies, arguments, place) for each in (messages, placeholders))
    around = re.split(_PLACEHOLDER.format(r"\d+"), outline)
    starts, rebuilt, rest = [], around[0], iter(around[1:])
    for content in contents:
        starts.append(len(rebuilt))
        rebuilt += content and content + next(rest, "")
    require(
        rebuilt == text and len(around) == 1 + sum(map(bool, contents)),
        f"{place}: the chat template rewrites or drops a message, so its words cannot be found. Give the messages as "
        "the template would leave them.",
    )
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    special = {piece for piece, token in tokenizer.added_tokens_decoder.items() if token.special}
    message_spans = [(start, start + len(content)) for start, content in zip(starts, contents, strict=True)]
    ids, offsets = [], []
    for piece, (low, high) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        piece_ids, piece_offsets = [piece], [(0, high - low)]
        # A special token inside a message is only quoted there, so it is split like ordinary text.
        if piece in special and any(start <= low < end for start, end in message_spans):
            quoted = tokenizer(
                text[low:high], add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
            )
            piece_ids, piece_offsets = quoted["input_ids"], quoted["offset_mapping"]
        ids += piece_ids
        offsets += [(low + start, low + end) for start, end in piece_offsets]
    return ids, offsets, starts
