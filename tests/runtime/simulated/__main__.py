"""`python -m tests.runtime.simulated GPUS FOLDER COMMANDS` runs `amnesic` commands, a JSON list, on simulated GPUs.

Each rank leaves each command's exit code and counters in the folder. A first word `planted` makes a command meet a
tensor that was left on the CPU.
"""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from lightning_amnesic.__main__ import main
from lightning_amnesic.edits.projection import Projection
from tests.runtime.simulated.machine import install
from tests.runtime.simulated.tensors import Counters, Machine


def planted(arguments):
    with patch.object(Projection, "directions", lambda self, _: self.eraser.write.T.float()):
        try:
            return main(arguments)
        except RuntimeError as error:
            return str(error)


if __name__ == "__main__":
    gpus, folder, commands = sys.argv[1:]
    install(int(gpus))
    torch.set_float32_matmul_precision("high")  # as many scripts and containers do
    for number, arguments in enumerate(json.loads(commands)):
        Machine.counters = Counters()
        code = planted(arguments[1:]) if arguments[0] == "planted" else main(arguments)
        found = {"code": code, **vars(Machine.counters)}
        Path(folder, f"{number}-{os.environ.get('LOCAL_RANK', 0)}.json").write_text(json.dumps(found))
