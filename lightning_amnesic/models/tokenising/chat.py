"""A chat through its model's template, with the place of each message in the result."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from lightning_amnesic.data.written import Passage, Span
from lightning_amnesic.errors import AmnesicError, one_line, require

# Stands in for a message while the template's own text is found. No template holds a private-use character.
_STAND_IN = "\ue000{}\ue001"
_DATE_CODE = re.compile("%-?[aAbBcdDeFHIjmMpSTwxXyYzZ]")
DATE = date(2025, 1, 1)
"""What a template takes for today, so that a study gives the same figures tomorrow."""


def prints_date(tokenizer: Any) -> bool:
    return "strftime_now" in str(tokenizer.chat_template)


def _with_fixed_date(tokenizer: Any) -> str:
    """The template, after a macro that hides transformers' clock. Its arguments can hold no function."""
    template = tokenizer.get_chat_template()
    if not prints_date(tokenizer):
        return template
    filled = "".join(f" | replace('{code}', '{DATE.strftime(code)}')" for code in set(_DATE_CODE.findall(template)))
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro %}\n" + template


def check_arguments(tokenizer: Any, arguments: Mapping[str, Any]) -> None:
    """A template passes over an argument that it does not read."""
    for name in arguments:
        require(
            re.search(rf"\b{re.escape(name)}\b", str(tokenizer.chat_template)),
            f"The chat template of {tokenizer.name_or_path or 'this tokenizer'} has no argument {name!r}. Take it out "
            "of --data.template_args.",
        )


def tokenised(
    tokenizer: Any, messages: Sequence[Passage], replies: bool, arguments: Mapping[str, Any], place: str
) -> tuple[list[int], list[Span], list[int]]:
    """The pieces, each one's characters in the rendered text, and the character at which each message starts."""

    def rendered(contents: Sequence[str]) -> str:
        chat = [{"role": each.role, "content": content} for each, content in zip(messages, contents, strict=True)]
        try:
            how = {"chat_template": _with_fixed_date(tokenizer), "tokenize": False, "add_generation_prompt": replies}
            return tokenizer.apply_chat_template(chat, **how, **arguments)
        except (TemplateError, ValueError, TypeError) as error:
            raise AmnesicError(
                f"{place}: the chat template refuses these messages ({one_line(error)}). Mend them."
            ) from error

    contents = [each.text for each in messages]
    text, outline = rendered(contents), rendered([_STAND_IN.format(i) for i in range(len(messages))])
    around = re.split(_STAND_IN.format(r"\d+"), outline)
    starts, rebuilt = [], around[0]
    for content, after in zip(contents, around[1:], strict=False):
        starts.append(len(rebuilt))
        rebuilt += content + after
    require(
        rebuilt == text and len(starts) == len(messages),
        f"{place}: the chat template rewrites or drops a message, so its words cannot be found. Give the messages as "
        "the template would leave them.",
    )
    found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    special = {piece for piece, token in tokenizer.added_tokens_decoder.items() if token.special}
    ids, offsets = [], []
    for piece, (low, high) in zip(found["input_ids"], found["offset_mapping"], strict=True):
        own = [piece], [(0, high - low)]
        # A marker that a message quotes is ordinary text.
        if piece in special and any(0 <= low - at < len(each) for at, each in zip(starts, contents, strict=True)):
            quoted = tokenizer(
                text[low:high], add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
            )
            own = quoted["input_ids"], quoted["offset_mapping"]
        ids += own[0]
        offsets += [(low + a, low + b) for a, b in own[1]]
    return ids, offsets, starts
