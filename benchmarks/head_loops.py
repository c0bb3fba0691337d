"""Other ways to patch each of GPT-2's heads: plain hooks, nnsight and TransformerLens. Each needs only its own library.

`python head_loops.py WAY JOB` prints each head's margin lost, and the seconds, as JSON. Prompts of one length are one
batch, the changed texts are run once, and logits are made only at the last position.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

BLOCKS = HEADS = 12
Edits = dict[int, Callable[[Tensor], Tensor]]
"""By block, a function of its heads' outputs [texts, positions, heads, size]."""
Way = Callable[[Tensor, Edits], Tensor]
"""The last position's logits for some ids, under edits."""


def _flat(edit: Callable[[Tensor], Tensor], joined: Tensor) -> Tensor:
    return edit(joined.unflatten(-1, (HEADS, -1))).flatten(-2)


def hooks(model: Any) -> Way:
    def run(ids: Tensor, edits: Edits) -> Tensor:
        with ExitStack() as stack:
            for block, edit in edits.items():
                hook = partial(lambda edit, _, given: _flat(edit, given[0]), edit)
                stack.enter_context(model.transformer.h[block].attn.c_proj.register_forward_pre_hook(hook))
            return model(ids, logits_to_keep=1).logits[:, -1]

    return run


def nnsight(model: Any) -> Way:
    from nnsight import NNsight

    wrapped = NNsight(model)

    def run(ids: Tensor, edits: Edits) -> Tensor:
        with wrapped.trace(ids, logits_to_keep=1):
            for block, edit in edits.items():
                projection = wrapped.transformer.h[block].attn.c_proj
                projection.input = _flat(edit, projection.input)
            logits = wrapped.lm_head.output.save()
        return logits[:, -1]

    return run


def transformer_lens(model: Any) -> Way:
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers("gpt2", hf_model=model, device="cpu")

    def run(ids: Tensor, edits: Edits) -> Tensor:
        own = [(f"blocks.{i}.attn.hook_z", partial(lambda edit, z, hook: edit(z), x)) for i, x in edits.items()]
        return bridge.run_with_hooks(ids, fwd_hooks=own, logits_to_keep=1)[:, -1]

    return run


def _lost(run: Way, batch: dict[str, Any], at: slice) -> Tensor:
    """The margins' summed fall [blocks, heads]."""
    ids, changed, answers = (torch.tensor(batch[name]) for name in ("ids", "changed", "answers"))
    kept: dict[int, Tensor] = {}

    def margin(edits: Edits) -> Tensor:
        return -run(ids, edits).gather(1, answers).diff().sum()

    def patch(block: int, head: int, heads: Tensor) -> Tensor:
        heads = heads.clone()
        heads[:, at, head] = kept[block][:, at, head]
        return heads

    run(changed, {block: partial(kept.setdefault, block) for block in range(BLOCKS)})
    patched = [[margin({block: partial(patch, block, head)}) for head in range(HEADS)] for block in range(BLOCKS)]
    return margin({}) - torch.tensor(patched)


@torch.no_grad()
def main(way: str, path: str) -> None:
    job = json.loads(Path(path).read_text())
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32, use_cache=False)
    run = {"hooks": hooks, "nnsight": nnsight, "transformer_lens": transformer_lens}[way](model)
    start, at = time.perf_counter(), slice(None) if job["position"] == "all" else slice(-1, None)
    lost = sum(_lost(run, batch, at) for batch in job["batches"]) / sum(len(x["ids"]) for x in job["batches"])
    print(json.dumps({"lost": torch.as_tensor(lost).flatten().tolist(), "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
