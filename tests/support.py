"""Helpers that several test files share."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from lightning_amnesic.models.sites import HEAD

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "lightning_amnesic" / "corpora" / "sample"
SHARED = ROOT.parent / "shared" / "data"
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
COMMAND = [sys.executable, "-m", "lightning_amnesic"]


def flags(settings):
    """`{"data.masked": True}` as command-line arguments."""
    words = ((f"--{k}", str(v) if isinstance(v, str | Path) else json.dumps(v)) for k, v in settings.items())
    return [word for pair in words for word in pair]


def results(folder):
    return json.loads((Path(folder) / "results.json").read_text())


def numbers(folder):
    """A study's results, less what differs between two runs of it."""
    return {k: v for k, v in results(folder).items() if k not in ("seconds", "hardware", "settings")}


def trainer(*callbacks, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"accelerator": "cpu", "devices": 1, "enable_checkpointing": False, "max_epochs": 1}
    return pl.Trainer(callbacks=list(callbacks), **{**quiet, **defaults, **arguments})


def start(arguments, command=COMMAND, cwd=None, **environment):
    """A real process with its own W&B service, in its own process group so that it can be killed with its ranks."""
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        env={k: str(v) for k, v in {**os.environ, **environment}.items() if k != "WANDB_SERVICE"},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )


def finish(*processes, code=0, seconds=400):
    outputs = []
    try:
        for process in processes:
            outputs.append(process.communicate(timeout=seconds)[0])
            assert process.returncode == code, outputs[-1][-4000:]
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, 9)
    return "\n".join(outputs)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wandb_records(folder):
    """The records of the one offline W&B run under `folder`: a 7-byte header, then a LevelDB log."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    content, at, pending, records = path.read_bytes(), 7, b"", []
    while at + 7 <= len(content):
        if (room := 32768 - at % 32768) < 7:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # whole, or the last fragment
            records.append(Record.FromString(pending))
            pending = b""
    return records


def wandb_history(records):
    rows = (record.history.item for record in records if record.HasField("history"))
    return [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row} for row in rows]


def generated_tab(items):
    """Agreement items in the layout of Gulordava et al.'s file, where the sentence may hold another verb."""
    rows = ["pattern constr_id correct_number form class type n_attr len_context len_prefix sent".replace(" ", "\t")]
    for item in items:
        verb, number = int(item.columns["verb"]), item.columns["number"][1].lower()
        text = " ".join([*item.words[:verb], "other", *item.words[verb + 1 :], "<eos>"])
        for form, kind in ((item.words[verb], "correct"), (item.columns["wrong"], "wrong")):
            rows.append(
                "\t".join(map(str, ["L__NOUN_VERB_VERB", 0, number, form, kind, "original", 0, verb - 1, verb, text]))
            )
    return "\n".join(rows) + "\n"


def cached_rows(data, split):
    """A split's `head` vectors, labels and places."""
    return data.rows(split, HEAD, data.drawn.concept).gathered()


def blobs(seed, rows=3000, width=24, classes=4, spread=2.0):
    """Correlated, off-centre vectors whose class means differ."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (rows,), generator=generator)
    centres = spread * torch.randn(classes, width, generator=generator) / width**0.5
    mixing = torch.eye(width) + 0.5 * torch.randn(width, width, generator=generator) / width**0.5
    return (torch.randn(rows, width, generator=generator) + 2 * centres[labels]) @ mixing + 3, labels


def newcombes_wilson(hits, count, z=1.959964):
    """The score interval with continuity correction, as Newcombe (1998) writes it. scipy's takes whole counts only."""
    share, below = hits / count, 2 * (count + z**2)
    low = 2 * hits + z**2 - 1 - z * (z**2 - 2 - 1 / count + 4 * share * (count - hits + 1)) ** 0.5
    high = 2 * hits + z**2 + 1 + z * (z**2 + 2 - 1 / count + 4 * share * (count - hits - 1)) ** 0.5
    return low / below if hits > 0.5 else 0.0, high / below if hits < count - 0.5 else 1.0


def large_but(cases, *quick):
    """Parameters of which only the `quick` ones are in `make test`. `make test-large` has the rest."""
    return [pytest.param(case, marks=[pytest.mark.large] * (case not in quick)) for case in cases]
