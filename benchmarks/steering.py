"""Steered generation beside plain hooks and plain `generate`: `python -m benchmarks.steering RUN`.

RUN is the folder of `amnesic run --config behaviours/chat-mood`. Each side is timed from when its model is loaded.
"""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import lightning_amnesic
from benchmarks.measuring import in_turns, row
from lightning_amnesic.__main__ import keep_freed_memory
from lightning_amnesic.data.sample_items import moods
from lightning_amnesic.edits.controls import rotated
from lightning_amnesic.edits.directions import Push, SwapDirections
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.decoding import ReplyEdits
from lightning_amnesic.models.engines.passes import Pass
from lightning_amnesic.models.replies import under_edits
from lightning_amnesic.models.sites import Site

STRENGTHS, CONTROLS, NEW_TOKENS, AT_ONCE, BATCH_SIZE = (-2, -1, 0.5, 1, 2), 3, 32, 16, 4096


def _plain(model: Any, tokenizer: Any, prompts: Sequence[list[int]]) -> list[str]:
    inputs = tokenizer.pad({"input_ids": list(prompts)}, padding_side="left", return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
    return tokenizer.batch_decode(written[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def _by_hooks(
    model: Any, tokenizer: Any, layer: int, moves: Sequence[torch.Tensor], prompts: list[list[int]]
) -> list[list[str]]:
    def add(move: torch.Tensor, _module: Any, _given: Any, states: torch.Tensor) -> None:
        states[:, -1] += move

    replies = []
    for move in moves:
        with model.model.layers[layer - 1].register_forward_hook(partial(add, move.float())):
            replies.append(
                [x for i in range(0, len(prompts), AT_ONCE) for x in _plain(model, tokenizer, prompts[i : i + AT_ONCE])]
            )
    return replies


def _ours(backbone: Backbone, layer: int, moves: Sequence[torch.Tensor], prompts: list[list[int]]) -> list[list[str]]:
    """As a study does, in jobs of 25 prompts."""
    windows = [Pass.whole(np.array(ids)).window for ids in prompts]
    for window in windows:
        last = np.arange(len(window.ids)) == len(window.ids) - 1
        vars(window).update(edit=last, read=np.flatnonzero(last))
    conditions = [ReplyEdits(*[{Site(layer): Push(move)}] * 2) for move in moves]
    jobs = [
        under_edits(backbone, windows[i : i + 25], conditions, NEW_TOKENS, BATCH_SIZE)
        for i in range(0, len(windows), 25)
    ]
    return [[backbone.text_of(reply) for job in jobs for reply in job[i]] for i in range(len(moves))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--overhead", action="store_true", help="Time only what `steering` adds to `generate`.")
    arguments = parser.parse_args()
    keep_freed_memory()
    directions = SwapDirections.load(arguments.run)
    name, layer, move = directions.origin.backbone, int(directions.origin.site), directions.toward("positive")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, backbone = transformers.AutoTokenizer.from_pretrained(name), Backbone(name, "float32").load()
    chats = [[{"role": "user", "content": record.text}] for record in moods(1)][: 2 * AT_ONCE]
    prompts = sorted(tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"], key=len)
    moves = [
        strength * x for strength in STRENGTHS for x in (move, *(rotated(move[None], i)[0] for i in range(CONTROLS)))
    ]

    works = [
        partial(_ours, backbone, layer, moves, prompts),
        partial(_by_hooks, model, tokenizer, layer, moves, prompts),
    ]
    if not arguments.overhead:
        ours, theirs = in_turns(works, arguments.repeats)
        same = np.mean(np.array(ours.value) == np.array(theirs.value))
        work = f"{len(moves)} conditions on {len(prompts)} prompts; {same:.1%} of the replies are the same"
        row(work, f"{ours.seconds:.1f} s", f"{theirs.seconds:.1f} s", f"{theirs.seconds / ours.seconds:.2f}x")

    def generate(count: int, inside: list[float] | None) -> None:
        """At strength 0, so that both sides write the same tokens. `inside` gains the seconds within the block."""
        if inside is None:
            _plain(model, tokenizer, prompts[:count])
            return
        with lightning_amnesic.steering(model, arguments.run, tokenizer, toward="positive", strength=0):
            start = time.perf_counter()
            _plain(model, tokenizer, prompts[:count])
            inside.append(time.perf_counter() - start)

    for count in (AT_ONCE, 1):
        inside: list[float] = []
        whole, plain = in_turns([partial(generate, count, each) for each in (inside, None)], 5 * arguments.repeats)
        for part, seconds in (("inside the block", float(np.median(inside))), ("with entering it", whole.seconds)):
            more = f"{seconds / plain.seconds - 1:+.1%}"
            row(f"`steering` on {count} at once, {part}", f"{seconds:.3f} s", f"{plain.seconds:.3f} s", more)


if __name__ == "__main__":
    main()
