"""Known answers for word prediction: small language models, trained on a made-up grammar.

A sentence is "the NOUN VERB the NOUN ." Each noun has a number, a topic and a colour, and its embedding holds all
three. The subject's number and topic govern the verb, and its colour governs nothing.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.known_answers.record import Case, finding
from lightning_amnesic import Sentence

FEATURES = {"number": 2, "topic": 4, "colour": 2}
NOUNS = ["".join(map(str, each)) for each in product(*map(range, FEATURES.values()), range(10), range(2))]
"""A noun's digits are its features, and then what tells it from the others that have them."""
VERBS = [f"v{number}{topic}" for number, topic in product(range(2), range(4))]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", ".", *NOUNS, *VERBS]
SUBJECT, VERB = 1, 2
WIDTH, STEPS = 64, 300
SITES: dict[bool, list[int | str]] = {True: ["head", 1, 0], False: [0]}
"""By whether the model is causal."""


def texts(count: int, random: np.random.Generator) -> list[list[str]]:
    """A verb always agrees in number, and has its subject's topic four times in five."""
    made = []
    for first, second in random.choice(NOUNS, (count, 2)).tolist():
        topic = first[1] if random.random() < 0.8 else random.integers(4)
        made.append(["the", first, f"v{first[0]}{topic}", "the", second, "."])
    return made


class Speaker:
    """A two-layer GPT-2 or BERT, with the nouns' embeddings planted and frozen."""

    def __init__(self, folder: Path, causal: bool, seed: int) -> None:
        transformers.logging.disable_progress_bar()
        torch.manual_seed(seed)
        self.causal, random = causal, np.random.default_rng(seed)
        shape = {"vocab_size": len(PIECES), "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
        own = {"bos_token_id": 2, "eos_token_id": 3} if causal else {"intermediate_size": 2 * WIDTH}
        config = transformers.AutoConfig.for_model("gpt2" if causal else "bert", **shape, **own)
        config.tie_word_embeddings = False
        kind: Any = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM
        self.model = kind.from_config(config)
        embeddings = self.model.get_input_embeddings().weight.requires_grad_(False).normal_(std=0.1)
        for place, count in enumerate(FEATURES.values()):
            values = torch.tensor([int(noun[place]) for noun in NOUNS])
            embeddings[PIECES.index(NOUNS[0]) :][: len(NOUNS)] += 0.1 * torch.randn(count, WIDTH)[values]
        optimizer = torch.optim.AdamW([each for each in self.model.parameters() if each.requires_grad], 2e-3)
        for _ in range(STEPS):
            ids = self._ids(texts(32, random))
            hidden = torch.rand(ids.shape) < 0.25
            optimizer.zero_grad()
            inputs, labels = (ids, ids) if causal else (ids.masked_fill(hidden, 4), ids.masked_fill(~hidden, -100))
            self.model(input_ids=inputs, labels=labels).loss.backward()
            optimizer.step()
        self.model.eval().save_pretrained(folder)
        transformers.BertTokenizer({piece: i for i, piece in enumerate(PIECES)}).save_pretrained(folder)

    def _ids(self, rows: list[list[str]]) -> torch.Tensor:
        return torch.tensor([[2, *map(PIECES.index, words), 3] for words in rows])

    @torch.no_grad()
    def verb_log_likelihood(self, rows: list[list[str]]) -> float:
        ids = self._ids(rows)
        verbs = ids[:, 1 + VERB].clone()
        ids[:, 1 + VERB] = 4
        logits = self.model(input_ids=ids).logits[:, 1 + VERB - self.causal]
        return -float(torch.nn.functional.cross_entropy(logits, verbs))

    def truth(self, rows: list[list[str]], place: int) -> float:
        """The verb's log-likelihood that is lost if the subject is a noun that differs in one feature alone."""
        count = list(FEATURES.values())[place]
        changed = [[a, f"{x[:place]}{(int(x[place]) + 1) % count}{x[place + 1 :]}", *rest] for a, x, *rest in rows]
        return self.verb_log_likelihood(rows) - self.verb_log_likelihood(changed)


def cases(causal: bool, seed: int) -> Iterator[Case]:
    random = np.random.default_rng([seed, causal])
    with TemporaryDirectory() as folder:
        speaker, parts = Speaker(Path(folder), causal, seed), (texts(2000, random), texts(500, random))
        # Nouns differ a little among themselves, which on 500 sentences can pass for an effect of 0.01.
        measured = texts(10_000, random)
        for site, (place, feature) in product(SITES[causal], enumerate(FEATURES)):
            train, dev = (
                [Sentence(x, [None, x[SUBJECT][place], *[None] * 4], positions={"verb": [VERB]}) for x in part]
                for part in parts
            )
            lost, scored = speaker.truth(measured, place), {} if causal else {"score_at": "verb"}
            yield Case(
                seed=seed,
                family=f"grammar, {'causal' if causal else 'masked'}: {feature}",
                site=f"word prediction, {site}",
                truth="used" if lost >= 0.1 else "unused" if lost < 0.01 else "between",
                found=finding(folder, train, dev, seed=seed, layer=site, cache_dir=folder, **scored),
            )
