"""`--help` shows the parser's own text for the main flags, and `--help all` for every flag."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from lightning_amnesic.runtime.private.jsonargparse import hide_flags_but

MAIN_FLAGS = """
    config print_config out verbose seed_everything seeds ckpt_path only speed
    smallest_effect controls interventions labels layers positions parts top recovery properties judge strengths
    data.corpus data.train data.dev data.property data.masked data.target data.hold data.by data.substitute data.pair
    data.max_train_tokens data.max_eval_tokens data.batch_size
    model.backbone model.layer model.head eraser.method eraser.path
    trainer.accelerator trainer.devices trainer.num_nodes trainer.logger trainer.max_epochs
"""


def shorten_help(parser: Any, arguments: Sequence[str]) -> None:
    if any(word in ("-h", "--help") and following != "all" for word, following in pairwise([*arguments, ""])):
        hide_flags_but(parser, {f"--{name}" for name in MAIN_FLAGS.split()})
        parser.usage = f"{parser.prog} [--flag VALUE ...]"
        parser.epilog = f"These are the main flags. `{parser.prog} --help all` lists every flag."
