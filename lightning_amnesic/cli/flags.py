"""Parsing flags, so that a mistake gets one line with the nearest flag and no page of usage."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, NoReturn

import yaml
from jsonargparse import ArgumentParser

from lightning_amnesic.errors import AmnesicError, check_version
from lightning_amnesic.runtime.private.jsonargparse import flags_of
from lightning_amnesic.stored import configs

# jsonargparse's ways of saying that a flag, or a key in a config, does not exist.
_STRAY = r"(?i)unrecognized arguments: (\S+?)(?:=|\s|$)|does not accept option '(\S+)'|option '(\S+)' is not accepted"


_KINDS = {
    "<class 'int'>": "a whole number such as 1000",
    "<class 'float'>": "a number",
    "<class 'bool'>": "true or false",
    "<class 'list'>|list\\[": 'a list such as "[a, b]"',
    "<class 'str'>\\. Got value": "names in quotation marks, where they look like numbers or booleans",
    "<class 'dict'>": 'a mapping such as "{name: value}"',
    "class_path|import path|pytorch_lightning": "a class's import path",
}
# YAML would make a number of a label such as 0, and a boolean of yes.
_LISTS_OF_NAMES = (
    "--labels",
    "--only",
    "--positions",
    "--properties",
    "--data.hold",
    "--data.foil",
    "--data.options",
    "--data.text_column",
    "--data.sentence_column",
    "--data.missing",
    "--data.substitute",
)


def with_names_as_text(arguments: Sequence[str]) -> list[str]:
    quoted = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        flag, equals, value = ("", "", argument) if previous in _LISTS_OF_NAMES else argument.partition("=")
        if (flag or previous) in _LISTS_OF_NAMES and value.startswith(("[", "{")):
            with suppress(yaml.YAMLError):  # the parser reports it
                value = json.dumps(yaml.load(value, yaml.BaseLoader), ensure_ascii=False)
        quoted.append(flag + equals + value)
    return quoted


def _plainly(text: str) -> str | None:
    """jsonargparse lists every type that a value is not."""
    if not (key := re.match(r'Parser key "(\S+)":', text)):
        return None
    flag, given = f"--{key[1]}", re.findall(r"(?:Given|Got) value: (.{1,80}?)(?: - |$)", text)
    if needed := re.search(r"arguments are required: (\w+)", text):
        return f"{flag} needs its {needed[1]}. Add {flag}.{needed[1]} and a value after it."
    if stray := re.search(r"Unknown flag --(\S+?)\.\s", text):
        return f"The class in {flag} takes no argument {stray[1]}. Leave it out."
    if missing := re.search(r"(No module named \S+|module \S+ has no attribute \S+)", text):
        return f"{flag} names a class that cannot be imported ({missing[1]}). Check its path."
    expected = re.sub(r"Given value type: \S+ \S+", "", text)
    words = [word for each in re.findall(r"Literal\[(.*?)\]", expected) for word in re.findall(r"'(.*?)'", each)]
    kinds = [*(kind for pattern, kind in _KINDS.items() if re.search(pattern, expected)), *dict.fromkeys(words)]
    return f"{flag} cannot be {given[-1] if given else 'that'}. Give {', or '.join(kinds)}." if kinds else None


class BriefErrors(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if isinstance(ex, AmnesicError):
            raise ex
        flags = flags_of(self)
        text = " ".join(message.split())
        stray = re.search(_STRAY, text)
        if stray:
            name = next(filter(None, stray.groups())).lstrip("-")
            group = re.search(r"(?i)group '(\S+)'", text)
            name = f"--{group[1]}.{name}" if group else f"--{name}"
            same_ending = [flag for flag in flags if flag.endswith("." + name[2:])]
            nearest = same_ending or get_close_matches(name, flags, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else "`--help all` lists the flags."
            raise AmnesicError(f"Unknown flag {name}. {hint}")
        raise AmnesicError(_plainly(text) or f"{text[:400]} (`--help all` lists each flag's values.)")

    def add_format_version(self) -> None:
        self.add_argument(
            "--format_version", type=int, default=configs.FORMAT_VERSION, help="The version of a config file."
        )

    def add_verbose(self) -> None:
        purpose = "Also print every condition under the paper's names, the eraser and its audit."
        self.add_argument("--verbose", type=bool, nargs="?", const=True, default=False, help=purpose)

    def parse(self, arguments: Sequence[str]) -> Any:
        config = self.parse_args(with_names_as_text(arguments))
        check_version(config.format_version, configs.FORMAT_VERSION, "The config")
        return config
