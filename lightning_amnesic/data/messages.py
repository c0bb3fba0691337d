"""A chat's messages in their common spellings: OpenAI's and transformers', ShareGPT's and Gemini's."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from lightning_amnesic.data.record import listed, shown
from lightning_amnesic.data.written import ASSISTANT
from lightning_amnesic.errors import AmnesicError, require

_ROLE_KEYS = ("role", "from", "speaker", "author")
_CONTENT_KEYS = ("content", "value", "text", "parts", "message")
# Templates know the usual roles by one name, in lower case.
_ROLES = {"system": "system"} | dict.fromkeys(("user", "human", "prompter"), "user")
_ROLES |= dict.fromkeys((ASSISTANT, "gpt", "chatgpt", "bot", "model", "ai"), ASSISTANT)


class Message(NamedTuple):
    """`extra` has any further keys as JSON, for a template that reads them, as many do `tool_calls`."""

    role: str | None
    content: object
    extra: str = ""


def as_message(given: Mapping[str, object], place: str) -> Message:
    filled = {str(key).lower(): value for key, value in given.items() if value is not None}
    role_key, content_key = (next((key for key in keys if key in filled), "") for keys in (_ROLE_KEYS, _CONTENT_KEYS))
    role, content = filled.pop(role_key, None), filled.pop(content_key, "" if "tool_calls" in filled else None)
    if not isinstance(role, str) or content is None:
        raise AmnesicError(
            f"{place}: the message {shown(dict(given), 60)} lacks a role or a content. Give the first under one of "
            f"{listed(_ROLE_KEYS)}, and the second under one of {listed(_CONTENT_KEYS)}."
        )
    parts = content if isinstance(content, list | tuple) else [content]
    text = "".join(_text(part, place) for part in parts)
    return Message(_ROLES.get(role.strip().lower(), role), text, json.dumps(filled, default=str) if filled else "")


def _text(part: object, place: str) -> str:
    text = part.get("text") if isinstance(part, Mapping) else part
    require(
        isinstance(text, str),
        f"{place}: a message holds {shown(part, 60)}, which is not text. Give a string, or parts with `text`.",
    )
    return str(text)
