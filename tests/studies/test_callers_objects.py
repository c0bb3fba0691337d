"""Nothing in the Python API changes a caller's model, tokenizer or DataFrame."""

from contextlib import suppress
from copy import deepcopy
from tempfile import TemporaryDirectory

import pandas as pd
import peft
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import lightning_amnesic
from lightning_amnesic import AmnesicDataModule, AmnesicModule, ErasureCallback, audit, erasing, fit_eraser
from tests import tiny
from tests.support import blobs, trainer

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:.*tie_word", "ignore:.*dataloader")
ADAPTED = {"gpt2": ["c_attn", "lm_head"], "llama": ["embed_tokens", "v_proj"]}


def state_of(model, reader):
    """Everything that a later call could see, the weights apart."""
    hooks = ("_forward_hooks", "_forward_pre_hooks")
    return {
        "modules": [
            (name, type(each), each.training, sorted(vars(each)), [len(getattr(each, kind)) for kind in hooks])
            for name, each in model.named_modules()
        ],
        "weights": [(name, x.data_ptr(), x.stride(), x.requires_grad, x.grad) for name, x in model.named_parameters()],
        "configs": (model.config.to_dict(), model.config._attn_implementation, model.generation_config.to_dict()),
        "tokenizer": (reader.backend_tokenizer.to_str(), reader.backend_tokenizer.encode_special_tokens),
        "tokens": (reader.special_tokens_map, reader.padding_side, reader.chat_template),
    }


def use(entry, model, reader, frame, folder, layer, precision):
    asked = {**tiny.QUICK, "tokenizer": reader, "property": "kind", "precision": precision, "out": folder}
    if entry == "trainer":
        frame.to_json(file := f"{folder}/a.jsonl", orient="records", lines=True)
        module = AmnesicModule(model, tokenizer=reader, layer=layer, precision=precision)
        trainer(ErasureCallback(method="leace")).fit(module, datamodule=AmnesicDataModule(train=file, property="kind"))
    elif entry == "layers":
        lightning_amnesic.layers(model, frame, layers=[1], **asked)
    elif entry == "labels":
        lightning_amnesic.labels(model, frame, frame, layer=layer, **asked)
    else:
        more = {"chat_template": True, "examples": 1} if entry == "chat" else {"controls": ["selectivity"]}
        lightning_amnesic.run(model, frame, layer=layer, **asked | more)
        with suppress(ZeroDivisionError), erasing(model, folder, reader, positions="last"):
            model.generate(torch.tensor([[0, 101, 102]]), max_new_tokens=2)
            raise ZeroDivisionError


@settings(max_examples=10)
@example("run", "llama", True, torch.float32, False, "head", "auto")
@example("chat", "gpt2", True, torch.bfloat16, True, 1, "bfloat16")
@example("trainer", "gpt2", False, torch.float32, True, 1, "auto")
@example("labels", "llama", False, torch.bfloat16, False, 1, "float32")
@example("layers", "gpt2", False, torch.float32, False, 1, "auto")
@given(
    entry=st.sampled_from(["run", "chat", "labels", "layers", "trainer"]),
    kind=st.sampled_from(list(ADAPTED)),
    adapted=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    training=st.booleans(),
    layer=st.sampled_from(["head", 0, 1]),
    precision=st.sampled_from(["auto", "float32", "bfloat16"]),
)
def test_a_model_a_tokenizer_and_a_frame_are_as_they_were(entry, kind, adapted, dtype, training, layer, precision):
    model, reader = tiny.model(kind, tie_word_embeddings=True).to(dtype), tiny.tokenizer()
    if adapted:
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=ADAPTED[kind], init_lora_weights=False))
    reader.backend_tokenizer.enable_truncation(5)
    rows = [
        {"Text": text, "kind": ["a", "b", "a", "b", "a", "b", "NA", None][i % 8], "n": [i]}
        for i, text in enumerate(tiny.TEXTS[:48])
    ]
    frame = pd.DataFrame(rows).rename_axis("row")
    weights, state, table = deepcopy(model.train(training).state_dict()), state_of(model, reader), deepcopy(rows)
    with TemporaryDirectory() as folder:
        use(entry, model, reader, frame, folder, layer, precision)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert state_of(model, reader) == state
    pd.testing.assert_frame_equal(frame, pd.DataFrame(table).rename_axis("row"))


@settings(max_examples=6)
@given(st.integers(0, 100), st.sampled_from(["leace", "mean", "inlp"]), st.sampled_from(["float32", "float64"]))
def test_plain_arrays_are_as_they_were(seed, method, dtype):
    vectors, labels = (each.numpy() for each in blobs(seed, rows=300, width=6))
    given = vectors.astype(dtype), labels.copy()
    eraser = fit_eraser(*given, method)
    audit(eraser, *given)
    eraser(given[0])
    assert (given[0] == vectors.astype(dtype)).all()
    assert (given[1] == labels).all()
