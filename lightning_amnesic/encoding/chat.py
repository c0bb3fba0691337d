"""A chat through its model's template, with the place of each message in the result."""

import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from lightning_amnesic.corpora.written import Passage, Span
from lightning_amnesic.errors import AmnesicError, one_line, require

# Stands in for a message while the template's own text is found. No template holds a private-use character.
_STAND_IN = "\ue000{}\ue001"


def _rendered(tokenizer: Any, roles: Sequence[str | None], contents: Sequence[str], replies: bool, place: str) -> str:
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=replies)
    except (TemplateError, ValueError, TypeError) as error:
        raise AmnesicError(
            f"{place}: the chat template refuses these messages ({one_line(error)}). Mend them."
        ) from error


def tokenised(
    tokenizer: Any, messages: Sequence[Passage], replies: bool, place: str
) -> tuple[list[int], list[Span], list[int]]:
    """The pieces, each one's characters in the rendered text, and the character at which each message starts."""
    roles, contents = [each.role for each in messages], [each.text for each in messages]
    text = _rendered(tokenizer, roles, contents, replies, place)
    outline = _rendered(tokenizer, roles, [_STAND_IN.format(i) for i in range(len(roles))], replies, place)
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
