"""Lists a parser's flags, for which argparse has no public API."""

from argparse import SUPPRESS, ArgumentParser


def flags_of(parser: ArgumentParser) -> list[str]:
    return [flag for flag in parser._option_string_actions if flag.startswith("--")]


def hide_flags_but(parser: ArgumentParser, shown: set[str]) -> None:
    for action in parser._actions:
        if shown.isdisjoint(action.option_strings):
            action.help = SUPPRESS
