"""The first screen of help is written by hand, and is held here to the real parsers."""

import shlex
import sys

import pytest
import yaml

from lightning_amnesic.__main__ import _WITHOUT_TRAINER, COMMANDS, _with_config_paths, main
from lightning_amnesic.cli import help as short_help
from lightning_amnesic.cli.check.command import check_parser
from lightning_amnesic.cli.lightning_cli import AmnesicCLI
from lightning_amnesic.runtime.private.jsonargparse import flags_of
from tests.support import finish, start

WITH_TRAINER = [command for command in COMMANDS if command not in _WITHOUT_TRAINER]


@pytest.mark.parametrize("command", WITH_TRAINER)
def test_the_screen_has_the_parsers_flags_and_defaults(command, capsys):
    parser = check_parser("") if command == "check" else AmnesicCLI(command, [], "").parser
    assert main([command, "--out", "anywhere", "-h"]) == 0
    text, defaults = capsys.readouterr().out, parser.get_defaults()
    lines = text.splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert f"amnesic {command} --help all" in lines[-1]
    assert {word.strip("`") for word in text.split() if word.startswith("--")} <= set(flags_of(parser))
    for flag in short_help.FLAGS[command]:
        assert f"  --{flag.name} {flag.default} " in text
        assert yaml.safe_load(flag.default) == defaults.get(flag.name), flag.name
    for example in short_help.EXAMPLES[command]:
        parser.parse_args(_with_config_paths(shlex.split(example)))


def test_the_screen_waits_for_no_slow_import():
    script = "import sys; from lightning_amnesic.__main__ import main; [main([c, '--help']) for c in sys.argv[1:]]; "
    script += "sys.exit(bool({'torch', 'pytorch_lightning', 'transformers', 'numpy'} & set(sys.modules)))"
    assert finish(start(WITH_TRAINER, [sys.executable, "-c", script])).count("usage:") == len(WITH_TRAINER)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("run --help all", "--data.dev_fraction"),
        ("check -h all", "--trainer.strategy"),
        ("inspect --help all", "--data.dev_fraction"),
        ("fit --trainer.logger.help CSVLogger", "save_dir"),
        ("check --print_config", "batch_size: 4096"),
    ],
)
def test_the_parsers_own_help_is_still_there(line, shown, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(line.split())
    assert shown in capsys.readouterr().out
