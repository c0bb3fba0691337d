"""A parser's flags, which argparse keeps to itself."""

from argparse import ArgumentParser


def flags_of(parser: ArgumentParser) -> list[str]:
    return [flag for flag in parser._option_string_actions if flag.startswith("--")]
