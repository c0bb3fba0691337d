"""`--help` shows the main flags, and the parser's whole help is still there."""

import re

import pytest

from lightning_amnesic.__main__ import main
from lightning_amnesic.cli.help import MAIN_FLAGS


def test_the_main_flags_are_shown_with_their_defaults_and_all_exist(capsys):
    shown = set()
    for command in ("run", "labels", "layers", "scan", "fit", "check"):
        with pytest.raises(SystemExit, match="0"):
            main([command, "--out", "anywhere", "-h"])
        text = capsys.readouterr().out
        assert f"amnesic {command} --help all" in " ".join(text.split()[-10:])
        assert "default: 4096" in " ".join(text.split())
        shown |= set(re.findall(r"(?m)^  (?:-c.*?)?--([\w.]+)", text))
    assert shown == set(MAIN_FLAGS.split())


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
