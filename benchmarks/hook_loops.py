"""Other ways to score a map's cells in GPT-2: plain hooks, nnsight and pyvene. Each needs only its own library.

`python hook_loops.py WAY JOB` prints each cell's mean margin and seconds as JSON. All items are one batch, and logits
are made only where they are scored.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForCausalLM

Edit = Callable[[Tensor], Tensor]
Way = Callable[[Tensor, int, Edit], Tensor]
"""The last hidden states for some ids, with an edit of the input to a block."""


def hooks(body: Any) -> Way:
    def run(ids: Tensor, block: int, edit: Edit) -> Tensor:
        with body.h[block].register_forward_pre_hook(lambda _, given: (edit(given[0]), *given[1:])):
            return body(ids).last_hidden_state

    return run


def nnsight(body: Any) -> Way:
    from nnsight import NNsight

    model = NNsight(body)

    def run(ids: Tensor, block: int, edit: Edit) -> Tensor:
        with model.trace(ids):
            model.h[block].input = edit(model.h[block].input)
            states = model.ln_f.output.save()
        return states

    return run


def pyvene(body: Any) -> Way:
    from pyvene import IntervenableModel

    def run(ids: Tensor, block: int, edit: Edit) -> Tensor:
        where = {"component": f"h[{block}].input", "intervention": lambda states, _: edit(states)}
        return IntervenableModel(where, model=body)({"input_ids": ids})[1].last_hidden_state

    return run


@torch.no_grad()
def main(way: str, path: str) -> None:
    job = json.loads(Path(path).read_text())
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32, use_cache=False)
    run = {"hooks": hooks, "nnsight": nnsight, "pyvene": pyvene}[way](model.transformer)
    ids, scored, targets = (torch.tensor(job[name]) for name in ("ids", "scored", "targets"))

    def log_probabilities(block: int, edit: Edit) -> Tensor:
        return model.lm_head(run(ids, block, edit)[scored]).log_softmax(1)

    unerased, found = log_probabilities(0, lambda states: states), []
    probabilities = unerased.exp()
    for cell in job["cells"]:
        eraser, edited = (
            {name: x.float() for name, x in load_file(cell["eraser"]).items()},
            torch.tensor(cell["edited"]),
        )

        def erase(x: Tensor, eraser: dict[str, Tensor] = eraser, edited: Tensor = edited) -> Tensor:
            return x - edited[..., None] * ((x - eraser["centre"]) @ eraser["read"]) @ eraser["write"]

        start = time.perf_counter()
        logs = log_probabilities(cell["layer"], erase)
        right, wrong = (logs.gather(1, targets.clamp(min=0)) * (targets >= 0)).sum(0).tolist()
        kl = float(((unerased - logs) * probabilities).sum(1)[targets[:, 0] >= 0].sum())
        found.append(
            {"margin": (right - wrong) / job["items"], "kl": kl / job["items"], "seconds": time.perf_counter() - start}
        )
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
