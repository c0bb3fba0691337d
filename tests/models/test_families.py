"""Any model is either understood or refused, and the self-check sees planted faults."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers

from lightning_amnesic import AmnesicError
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.pretrained import ModelSpec
from tests.models import families

# A shared block and a narrow head, a bias after the decoder, positions from the padding id, blocks that return tuples,
# a soft cap, a scale, a mixture of experts, recurrence, and settings that differ by layer.
SAMPLE = "albert:MaskedLM esm:MaskedLM camembert:MaskedLM deberta-v2:SequenceClassification gpt_neox:CausalLM "
SAMPLE += "bloom:CausalLM gemma2:CausalLM cohere:CausalLM mixtral:CausalLM mamba:CausalLM neomme:MaskedLM "
SAMPLE += "t5:Seq2SeqLM bart:Seq2SeqLM t5gemma:Seq2SeqLM bart:SequenceClassification t5:SequenceClassification"


@pytest.mark.parametrize("family", SAMPLE.split())
def test_a_family_matches_plain_transformers(family):
    assert families.outcome(family) == "matches"


@pytest.mark.parametrize(
    ("family", "cause"),
    [("fnet:MaskedLM", "check 'padding'"), ("xlm:MaskedLM", "check 'blocks'"), ("led:Seq2SeqLM", "check 'blocks'")],
)
def test_a_family_is_refused_with_the_cause(family, cause):
    assert cause in families.outcome(family)


@pytest.mark.large
@pytest.mark.parametrize(("group", "least"), [("FAMILIES", 50), ("CLASSIFIERS", 50), ("SEQ2SEQ", 15)])
def test_no_family_is_silently_wrong(group, least):
    assert Counter(map(families.outcome, getattr(families, group)))["matches"] >= least


def load(model):
    return Backbone(ModelSpec(model, tokenizer=families.tokenizer())).load()


def test_a_cap_that_small_logits_hide_is_found():
    model = families.tiny("gemma2:CausalLM", final_logit_softcapping=30.0, initializer_range=0.001)
    scores = torch.linspace(-90, 90, families.VOCABULARY)[None]
    torch.testing.assert_close(load(model).readout.after(scores), 30 * (scores / 30).tanh())


def _shift_logits(model):
    model.register_forward_hook(lambda _, __, output: replace(output, logits=output.logits.roll(1, 1)))


def _mix_the_batch(model):
    model.transformer.ln_f.register_forward_hook(lambda _, __, output: output + 0.1 * output.mean(0))


def _ignore_the_blocks(model):
    model.transformer.ln_f.register_forward_hook(lambda _, __, output: torch.ones_like(output))


@pytest.mark.parametrize(
    ("fault", "check"), [(_shift_logits, "logits"), (_mix_the_batch, "padding"), (_ignore_the_blocks, "edit")]
)
def test_a_planted_fault_is_refused_by_its_check(fault, check):
    model = families.tiny("gpt2:CausalLM")
    fault(model)
    with pytest.raises(AmnesicError, match=f"fails the check '{check}'"):
        load(model)


def test_a_model_that_is_saved_as_causal_and_looks_ahead_is_refused():
    with pytest.raises(AmnesicError, match="fails the check 'direction'"):
        load(families.tiny("gemma3_text:CausalLM", use_bidirectional_attention=True, sliding_window=64))


def test_the_quick_path_does_not_pass_over_a_users_hook():
    model = families.tiny("bert:MaskedLM")
    model.bert.encoder.layer[1].output.register_forward_hook(lambda _, __, output: -output)
    families.compare(load(model), model)


def test_a_model_whose_blocks_read_earlier_ones_runs_them_all():
    sharing = {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2}
    model = families.tiny("gemma4_text:CausalLM", **sharing)
    families.compare(load(model), model)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (transformers.BertConfig(architectures=["BertForMultipleChoice"]), "saved for multiple choice, which is not"),
        (transformers.T5Config(architectures=["T5ForQuestionAnswering"]), "task span is not supported .* an encoder-"),
        (transformers.WhisperConfig(), "is a whisper model, which is no language model"),
        (transformers.ViTConfig(), "is no language model or classifier of text"),
    ],
)
def test_other_kinds_are_refused_from_their_config(config, cause, tmp_path):
    config.save_pretrained(tmp_path)
    with pytest.raises(AmnesicError, match=cause):
        Backbone(str(tmp_path))
