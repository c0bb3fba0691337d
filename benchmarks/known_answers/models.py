"""Fine-tuning the two-layer BERT, and measuring what swapping a name does to it. Plain transformers throughout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor

from benchmarks.known_answers.texts import ANSWERS, KINDS, MARKS, NAMES, TENSES, Pools, Text

BASE = "google/bert_uncased_L-2_H-128_A-2"
_EPOCHS, _BATCH, _RATE = 3, 32, 3e-4


class Truth(NamedTuple):
    """The share of predictions `changed`, and the shift in each answer's log-odds by the kind of name."""

    changed: float
    shifts: dict[str, dict[str, float]]


class Subject:
    """A classifier of the tense or, with `choice`, a masked LM that ends each text with "then" or "now"."""

    def __init__(self, folder: Path, pools: Pools, classes: int, choice: bool, seed: int, device: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(seed)
        self.folder, self.choice = folder, choice
        self.answers = ANSWERS if choice else TENSES[:classes]
        whole = transformers.AutoTokenizer.from_pretrained(BASE)
        # Only the pieces that the texts need, which makes the LM's decoder quick.
        words = {word for group in (*(each for pool in pools for each in pool), *NAMES.values()) for word in group}
        pieces = whole(" ".join([*words, *MARKS, *ANSWERS]), verbose=False)["input_ids"]
        kept = sorted({*whole.all_special_ids, *pieces})
        kind: Any = transformers.BertForMaskedLM if choice else transformers.BertForSequenceClassification
        named = {} if choice else {"id2label": dict(enumerate(self.answers))}
        full = kind.from_pretrained(BASE, **named)
        state = {name: x[kept] if len(x) == len(whole) else x for name, x in full.state_dict().items()}
        full.config.vocab_size = len(kept)
        self.model = kind(full.config).to(device)
        self.model.load_state_dict(state)
        self.model.save_pretrained(folder)
        (folder / "vocab.txt").write_text("\n".join(whole.convert_ids_to_tokens(kept)) + "\n")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def _logits(self, texts: Sequence[Text]) -> Tensor:
        ending = [self.tokenizer.mask_token] * self.choice
        inputs = self.tokenizer([" ".join(text.words + ending) for text in texts], padding=True, return_tensors="pt")
        inputs = inputs.to(self.model.device)
        if not self.choice:
            return self.model(**inputs).logits
        states = self.model.bert(**inputs).last_hidden_state[inputs["input_ids"] == self.tokenizer.mask_token_id]
        return self.model.cls(states)[:, self.tokenizer.convert_tokens_to_ids(list(ANSWERS))]

    def train(self, texts: Sequence[Text]) -> None:
        self.model.train().bert.embeddings.word_embeddings.requires_grad_(False)
        optimizer = torch.optim.AdamW([each for each in self.model.parameters() if each.requires_grad], _RATE)
        batches = [batch.tolist() for _ in range(_EPOCHS) for batch in torch.randperm(len(texts)).split(_BATCH)]
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
        for batch in batches:
            gold = torch.tensor([texts[i].gold for i in batch], device=self.model.device)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(self._logits([texts[i] for i in batch]), gold).backward()
            optimizer.step()
            schedule.step()
        self.model.eval().save_pretrained(self.folder)

    @torch.no_grad()
    def _log_odds(self, texts: Sequence[Text]) -> np.ndarray:
        logits = torch.cat([self._logits(texts[i : i + 250]) for i in range(0, len(texts), 250)])
        return logits.double().softmax(1).logit().cpu().numpy()

    def _swapped(self, texts: Sequence[Text], renamed: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of the `renamed` texts, and of the `texts` with only the name's vector taken from those."""
        block, theirs = self.model.bert.encoder.layer[0], []
        with block.register_forward_hook(lambda _, __, states: theirs.append(states[:, 1:2])):
            whole = self._log_odds(renamed)
        with block.register_forward_hook(lambda _, __, x: torch.cat([x[:, :1], theirs.pop(0), x[:, 2:]], 1)):
            return whole, self._log_odds(texts)

    def truth(self, texts: Sequence[Text], random: np.random.Generator) -> list[Truth]:
        """Each name is replaced by one of each other kind in turn: in the text, and as a patch at layer 1."""
        classes, before = len(self.answers), self._log_odds(texts)
        renamed = [[x.renamed((x.kind + step) % classes, random) for x in texts] for step in range(1, classes)]
        kinds = np.array([text.kind for text in texts])

        def measured(after: np.ndarray) -> Truth:
            falls = np.array([(before - after.mean(0))[kinds == kind].mean(0) for kind in range(classes)])
            shifts = (dict(zip(self.answers, row, strict=True)) for row in (falls - falls.mean(0)).tolist())
            return Truth(float((after.argmax(2) != before.argmax(1)).mean()), dict(zip(KINDS, shifts, strict=False)))

        return list(map(measured, np.stack([self._swapped(texts, each) for each in renamed], 1)))
