"""The `amnesic` command. It picks a subcommand before importing anything slow, and turns errors into one line."""

import ctypes
import gc
import io
import logging
import platform
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from lightning_amnesic import __version__
from lightning_amnesic.cli.paths import check_paths
from lightning_amnesic.errors import unknown
from lightning_amnesic.runtime.exit_codes import exit_code
from lightning_amnesic.runtime.progress import Messages
from lightning_amnesic.stored import configs

COMMANDS = {
    "run": "Does the model use a property? Erase it, audit the erasure, and compare with controls.",
    "labels": "Erase each label against the rest.",
    "layers": "Where is it used? Edit each layer, or map positions, attention heads and MLPs.",
    "scan": "Which properties does the model use? Rank many, each with the others held.",
    "check": "Run every kind of study on your devices, and compare each with one CPU process.",
    "report": "Put finished studies side by side, pool their seeds, and pair their models.",
    "inspect": "Show what is read from a corpus, with no model loaded.",
    "cache": "Show or clear the cache of vectors.",
    "export": "Write a model with an eraser at the output head folded in.",
    "fit": "Lightning's fit: fit the eraser, then fine-tune the selectivity head.",
    "validate": "Lightning's validate: loss and accuracy on the held-out part of train.",
    "test": "Lightning's test: accuracy and KL on the evaluation data.",
    "predict": "Lightning's predict: a row a token, with its prediction before and after erasure.",
}
_WITHOUT_TRAINER = ("report", "inspect", "cache", "export")


def _usage() -> str:
    commands = "\n".join(f"  {name:<9} {purpose}" for name, purpose in COMMANDS.items())
    shipped = "\n".join(f"  {name}" for name in configs.names() if not name.startswith("sweeps/"))
    return (
        f"usage: amnesic COMMAND [--config NAME_OR_PATH] [--flag VALUE ...]\n\ncommands:\n{commands}\n\n"
        f"shipped configs, in {configs.FOLDER}:\n{shipped}\n\n`amnesic COMMAND --help` shows its main flags."
    )


def _with_config_paths(arguments: Sequence[str]) -> list[str]:
    resolved = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous in ("--config", "-c"):
            resolved.append(configs.resolve(argument))
        elif argument.startswith("--config="):
            resolved.append("--config=" + configs.resolve(argument.removeprefix("--config=")))
        else:
            resolved.append(argument)
    return resolved


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. By default it returns them to the kernel, and faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**26)
        libc.mallopt(trim_threshold, 2**28)


def _imported(name: str) -> ModuleType:
    """Torch and Lightning make millions of lasting objects, and the cycle collector would spend seconds on them."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return import_module(name)


def _dispatch(arguments: Sequence[str]) -> int | None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_usage())
        return 0
    if arguments[0] == "--version":
        print(__version__)
        return 0
    command = arguments[0]
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)
    flags = _with_config_paths(arguments[1:])
    if command in _WITHOUT_TRAINER:
        from lightning_amnesic.cli import tools

        return getattr(tools, command)(flags, COMMANDS[command])
    check_paths(flags)
    keep_freed_memory()
    if command == "check":
        return _imported("lightning_amnesic.cli.check.command").check(flags, COMMANDS[command])
    return _imported("lightning_amnesic.cli.lightning_cli").AmnesicCLI(command, flags, COMMANDS[command]).execute()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code: 2 for bad input, 1 for a fault."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # corpus text, on a terminal that cannot show it
    log, handler = logging.getLogger("lightning_amnesic"), Messages()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return exit_code(lambda: _dispatch(sys.argv[1:] if arguments is None else arguments))
    finally:
        log.removeHandler(handler)


if __name__ == "__main__":
    sys.exit(main())
