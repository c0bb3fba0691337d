"""Parsing flags, so that a mistake gets one line with the nearest flag and no page of usage."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from jsonargparse import ArgumentParser

from lightning_amnesic.errors import AmnesicError, check_version
from lightning_amnesic.private.jsonargparse import flags_of

CONFIG_VERSION = 1


# jsonargparse's ways of saying that a flag, or a key in a config, does not exist.
_STRAY = r"(?i)unrecognized arguments: (\S+?)(?:=|\s|$)|does not accept option '(\S+)'|option '(\S+)' is not accepted"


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
        raise AmnesicError(f"{text[:400]} (`--help all` lists each flag's values.)")

    def add_format_version(self) -> None:
        self.add_argument("--format_version", type=int, default=CONFIG_VERSION, help="The version of a config file.")

    def parse(self, arguments: Sequence[str]) -> Any:
        config = self.parse_args(list(arguments))
        check_version(config.format_version, CONFIG_VERSION, "The config")
        return config
