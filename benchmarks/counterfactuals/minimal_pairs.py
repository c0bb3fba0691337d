"""Maps of minimal pairs, beside patches by plain hooks: `python -m benchmarks.counterfactuals.minimal_pairs MODEL`."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

import lightning_amnesic
from benchmarks.counterfactuals.items import KINDS, pairs

POSITIONS = ("cue", "scored")
TRAINING, EVALUATION = 60, 40


class Plain:
    """A model with one forward hook, for items whose every word is one piece."""

    def __init__(self, name: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.masked = self.tokenizer.mask_token_id is not None
        kind = transformers.AutoModelForMaskedLM if self.masked else transformers.AutoModelForCausalLM
        self.model = kind.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
        depth = self.model.config.num_hidden_layers
        self.blocks = next(x for x in self.model.modules() if isinstance(x, torch.nn.ModuleList) and len(x) == depth)

    def pieces(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False).input_ids

    def suited(self, items: pd.DataFrame) -> pd.DataFrame:
        whole = [len(self.pieces(f"{x.text} {x.wrong}")) == len(x.text.split()) + 1 for x in items.itertuples()]
        return items[pd.Series(whole, items.index).groupby(items.pair).transform("all")]

    def patched(self, items: pd.DataFrame, layers: Sequence[int]) -> Iterator[tuple[tuple[str, int], float]]:
        """For each position and layer, the margin lost when a row takes the vector of the other row of its pair."""
        tokenizer, cue, answer = self.tokenizer, items.cue.iloc[0] + 1, items.answer.iloc[0] + 1
        before, after = (
            ([tokenizer.cls_token_id], [tokenizer.sep_token_id]) if self.masked else ([tokenizer.bos_token_id], [])
        )
        ids = torch.tensor([[*before, *self.pieces(text), *after] for text in items.text])
        answers = torch.stack([ids[:, answer], torch.tensor([self.pieces(f" {word}")[0] for word in items.wrong])], 1)
        if self.masked:
            ids[:, answer] = tokenizer.mask_token_id
        scored, other = answer - (not self.masked), torch.arange(len(ids)) ^ 1

        def margin() -> float:
            return -float(self.model(ids).logits[:, scored].gather(1, answers).diff().mean())

        vanilla = margin()
        for position, place in zip(POSITIONS, (cue, scored), strict=True):

            def swap_rows(states: Any, place: int = place) -> Any:
                states = states.clone()
                states[:, place] = states[other, place]
                return states

            for layer in layers:
                if layer:
                    hook = self.blocks[layer - 1].register_forward_hook(lambda _, __, out: swap_rows(out))
                else:
                    hook = self.blocks[0].register_forward_pre_hook(lambda _, args: (swap_rows(args[0]), *args[1:]))
                with hook:
                    yield (position, layer), vanilla - margin()


def cells(model: str, layers: Sequence[int] | None = None) -> pd.DataFrame:
    """The margin lost by each kind, position and layer, under the `patch`, `plain` hooks and the `swap`."""
    plain, rows = Plain(model), []
    layers = layers or list(range(len(plain.blocks)))
    for kind in KINDS:
        items = plain.suited(pairs(kind, 3 * (TRAINING + EVALUATION)))
        train, dev = items[: 2 * TRAINING], items[2 * TRAINING :][: 2 * EVALUATION]
        flags: dict[str, Any] = {"property": "side", "pair": "pair", "score_at": "answer", "foil": "wrong"}
        flags |= {"method": "leace", "controls": [], "audit": False, "recovery": False, "precision": "float32"}
        flags |= {"layers": list(layers), "positions": list(POSITIONS), "trainer": {"enable_progress_bar": False}}
        truth = dict(plain.patched(dev, layers))
        for finding in lightning_amnesic.layers(model, train, dev, **flags).layers:
            margins = {name: condition.further()["margin"][0] for name, condition in finding.conditions.items()}
            lost = {name: margins["vanilla"] - margins[name] for name in ("counterfactual", "patch", "swap")}
            cell = str(finding.edit_at), int(finding.layer)
            rows.append({"kind": kind, "position": cell[0], "layer": cell[1], "plain": truth[cell], **lost})
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    print(
        "| Model | Position | Cells | Patch less hooks, at most | r of swap and patch | Least r of a kind | Mean gap |"
    )
    for model in parser.parse_args().models:
        for position, own in cells(model).groupby("position"):
            least = min(np.corrcoef(each.swap, each.patch)[0, 1] for _, each in own.groupby("kind"))
            error, gap = (own.patch - own.plain).abs().max(), (own.swap - own.patch).abs().mean()
            figures = f"{error:.0e} | {own.swap.corr(own.patch):.3f} | {least:.3f} | {gap:.2f}"
            print(f"| {model} | {position} | {len(own)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
