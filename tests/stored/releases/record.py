"""Store a release's files and figures. Run it once, with that release installed:

python -m tests.stored.releases.record tests/stored/releases/VERSION
"""

import json
import os
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from lightning_amnesic.__main__ import main
from tests.stored.releases import cases

KEPT = ("config.yaml", "results.json", "sums.safetensors", "metrics.json", "eraser.safetensors", "erasers/*")


class Stopped(BaseException):
    pass


def stop_after(name, arguments):
    """Run a command until it has written the file `name`. Every write is a rename, so a kill leaves the same."""
    rename = Path.replace

    def replace(path, target):
        rename(path, target)
        if target.as_posix().endswith(name):
            raise Stopped

    with mock.patch.object(Path, "replace", replace), suppress(Stopped):
        main(arguments)
        raise AssertionError(f"{name} was never written")


def copy(source, patterns, target):
    for path in (path for pattern in patterns for path in Path(source).glob(pattern)):
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / path.relative_to(source))


def record(case, folder):
    command, _, last_file = cases.CASES[case]
    cases.prepare(case)
    assert main([*cases.arguments(case), "--out", "finished"]) == 0
    copy("finished", KEPT if last_file else KEPT[:3], folder / "finished")
    (folder / "logged.json").write_text(json.dumps(cases.logged_keys(), indent=0) + "\n")
    if last_file:
        stop_after(last_file, [*cases.arguments(case), "--out", "stopped"])
        shutil.copytree("stopped", folder / "stopped", ignore=shutil.ignore_patterns(".*"))
    for later in ("validate", "test", "predict") if command == "fit" else ():
        quiet = ["--trainer.logger", "false", "--trainer.accelerator", "cpu"]
        assert main([later, "--ckpt_path", f"stopped/{last_file}", *quiet, "--out", later]) == 0
        copy(later, ["metrics.json", "predictions.csv"], folder / later)


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    root.mkdir()
    surface = {
        "signatures": {path: cases.signature_of(path) for path in cases.public_paths()},
        "flags": {command: cases.flags_of(command) for command in cases.COMMANDS},
    }
    (root / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")
    for case in cases.RELEASES[root.name]:
        with TemporaryDirectory() as scratch, chdir(scratch):
            os.environ["AMNESIC_CACHE_DIR"] = f"{scratch}/cache"
            record(case, root / case)
