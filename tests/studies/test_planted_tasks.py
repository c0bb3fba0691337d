"""A known answer for embeddings, spans and encoder-decoders.

Each word holds two cues, in two directions of its embedding. The planted model reads the first and never the second.
"""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import lightning_amnesic
from tests import tiny

WIDTH, STEMS = 16, 40
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yes", "no"]
WORDS = [f"w{stem}{read}{unread}" for stem in range(STEMS) for read in "ab" for unread in "xy"]
TOKENIZER = transformers.BertTokenizer(vocab={word: i for i, word in enumerate([*SPECIAL, *WORDS, *"cdefgh"])})
# Orthonormal, and each sums to zero, so that a layer norm only scales them.
_DRAWN = torch.randn(WIDTH, WIDTH - 1, generator=torch.Generator().manual_seed(0))
BASIS = torch.linalg.qr(_DRAWN - _DRAWN.mean(0)).Q.T
READ, UNREAD, REST = BASIS[0], BASIS[1], BASIS[2:]


def planted(model):
    """Its blocks hand on what they are given."""
    for name, weight in model.requires_grad_(False).named_parameters():
        weight.fill_(float("norm" in name.lower() and name.endswith("weight")))
    table = torch.randn(len(TOKENIZER), len(REST), generator=torch.Generator().manual_seed(1)) @ REST
    cues = torch.tensor([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]) @ BASIS[:2]
    words = slice(len(SPECIAL), len(SPECIAL) + len(WORDS))
    table[words] = (table[words][::4, None] + 2 * cues).flatten(0, 1)
    model.get_input_embeddings().weight.copy_(table)
    return model


def embedder(folder):
    body = modules.Transformer(
        tiny.saved(folder, planted(tiny.bert("MaskedLM", vocab_size=len(TOKENIZER)).bert), TOKENIZER)
    )
    blind = modules.Dense(WIDTH, WIDTH, False, torch.nn.Identity(), torch.eye(WIDTH) - UNREAD.outer(UNREAD))
    model = SentenceTransformer(modules=[body, modules.Pooling(WIDTH), blind], device="cpu")
    return model, {"document": "other"}, lambda text: model.similarity(*model.encode([text, "w0bx"]))


def answerer(_folder):
    model = planted(tiny.bert("QuestionAnswering", vocab_size=len(TOKENIZER)))
    model.qa_outputs.weight.copy_(0.5 * READ + 0.3 * REST[0])

    def log_odds(text):
        out = model(**TOKENIZER("yes", text, return_tensors="pt"))
        return torch.logit(out.start_logits.softmax(1)[0, 3] * out.end_logits.softmax(1)[0, 3])

    return model, {"text_column": ["question", "text"], "answer": "first", "tokenizer": TOKENIZER}, log_odds


def two_stacks(_folder):
    """The decoder's first block averages the encoder's states."""
    model = planted(tiny.two_stacks("bart", vocab_size=len(TOKENIZER), tie_word_embeddings=False))
    for stack in (model.model.encoder, model.model.decoder):
        stack.embed_tokens.weight.copy_(model.get_input_embeddings().weight)
    attention = model.model.decoder.layers[0].encoder_attn
    attention.v_proj.weight.copy_(torch.eye(WIDTH))
    attention.out_proj.weight.copy_(READ.outer(READ) + REST[0].outer(REST[0]))
    model.lm_head.weight[SPECIAL.index("yes")] = 2 * READ + REST[0]

    def margin(text):
        logits = model(torch.tensor([TOKENIZER(text).input_ids]), decoder_input_ids=torch.tensor([[3]])).logits[0, 0]
        return logits[SPECIAL.index("yes")] - logits[SPECIAL.index("no")]

    return model, {"answer": "question", "foil": "no", "tokenizer": TOKENIZER, "layer": "encoder.1"}, margin


@pytest.mark.parametrize(("cue", "verdict"), [("ab", "used"), ("xy", "no evidence of use")])
@pytest.mark.parametrize("plant", [embedder, answerer, two_stacks])
def test_the_verdict_and_the_shift_are_those_of_changing_the_cue(plant, cue, verdict, tmp_path):
    (model, flags, score), random = plant(tmp_path), np.random.RandomState(0)
    lists = {value: [word for word in WORDS if value in word] for value in cue}
    data = pd.DataFrame({"first": WORDS, "question": "yes", "no": "no", "other": "w0bx"})
    data["text"] = [" ".join([word, *random.choice([*"cdefgh"], 3)]) for word in WORDS]
    settings = {**tiny.QUICK, "layer": 1, "substitute": lists, "property": "cue", "max_control_seeds": 20, **flags}
    result = lightning_amnesic.run(model, data, **settings)
    assert (result.verdict.outcome, result.verdict.basis) == (verdict, "counterfactual")
    low, high = ([float(score(text.replace(*pair))) for text in data.text] for pair in (cue[::-1], cue))
    truth = np.mean(high) - np.mean(low)
    assert truth > 0.05 if verdict == "used" else abs(truth) < 1e-5
    assert abs(result.conditions["patch"].log_odds) == pytest.approx(truth, abs=1e-4)
