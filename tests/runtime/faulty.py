"""`amnesic`, stopped once it has its folder. $FAULTS has a word for each rank, and gloo is made to hang like NCCL."""

import atexit
import os
import signal
import sys
import time
from pathlib import Path

from torch import distributed

from lightning_amnesic import AmnesicError, ErasureCallback
from lightning_amnesic.__main__ import main

join = distributed.init_process_group


def joined(*arguments, **options):
    join(*arguments, **options)
    atexit.register(time.sleep, 300)  # destroy_process_group, waiting for peers


def stop(_callback, trainer, _module):
    fault = os.environ["FAULTS"].split()[trainer.global_rank]
    trainer.strategy.barrier()
    Path(f"reached-{trainer.global_rank}").write_text(str("wandb" in sys.modules))
    if fault == "bug":
        raise ZeroDivisionError(f"a bug on rank {trainer.global_rank}")
    if fault == "refusal":
        raise AmnesicError("This is refused.")
    if fault == "collective":  # Python's handlers do not run during one
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(300)


if __name__ == "__main__":
    distributed.init_process_group, ErasureCallback.on_fit_start = joined, stop
    sys.exit(main())
