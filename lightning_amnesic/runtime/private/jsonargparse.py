"""Lists a parser's flags, for which argparse has no public API."""

from argparse import ArgumentParser


def flags_of(parser: ArgumentParser) -> list[str]:
    return [flag for flag in parser._option_string_actions if flag.startswith("--")]
