"""Running one study, on the devices or in the first rank's process alone."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_amnesic.cli.check.cases import CHECKPOINT, Case
from lightning_amnesic.cli.lightning_cli import AmnesicCLI
from lightning_amnesic.runtime.ranks import Ranks, alone

_ONE_CPU = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto", "plugins": None, "precision": 32}


@contextmanager
def quiet() -> Iterator[None]:
    log = logging.getLogger("lightning_amnesic")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        log.setLevel(level)


@dataclass(frozen=True)
class Sides:
    """`given` is the user's config. `scratch` is this rank's own folder, and `out` is on the first rank's disk."""

    given: dict[str, Any]
    ranks: Ranks
    scratch: Path
    out: Path

    def on_devices(self, name: str, case: Case) -> Path:
        """Every rank must call this."""
        folder = self._run("devices", name, case, {})
        if case.command == "fit":
            # Both sides read this one, which shows that it opens on a CPU.
            stored = self.ranks.from_first((folder / "checkpoints" / "last.ckpt").read_bytes)
            (self.scratch / CHECKPOINT).write_bytes(stored)
        return folder

    def on_cpu(self, name: str, case: Case) -> Path:
        with alone():
            return self._run("cpu", name, case._replace(precision="float32"), {"trainer": _ONE_CPU})

    def _run(self, side: str, name: str, case: Case, changes: dict[str, Any]) -> Path:
        places = {"out": self.out / side / name, "data.cache_dir": self.scratch / f"cache-{side}"}
        configs = (self.given, case.settings(self.scratch), places, changes)
        with quiet():
            flags = [f"--config={json.dumps(each, default=str)}" for each in configs if each]
            AmnesicCLI(case.command, flags, "").execute()
        return places["out"]
