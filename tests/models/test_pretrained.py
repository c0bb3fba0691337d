"""Models as people have them. Each study's vanilla log-likelihood is set beside plain transformers'."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import peft
import pytest
import torch
import transformers
from xxhash import xxh3_128_hexdigest

from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.pretrained import ModelSpec
from lightning_amnesic.models.sites import Site
from tests import tiny
from tests.support import TINY_BERT, finish, results, start

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Could not find a config")


def assert_scores_as(result, model):
    assert result.conditions["vanilla"].log_likelihood == pytest.approx(tiny.log_likelihood(model), abs=1e-4)


def test_a_model_in_memory_is_studied_and_left_as_it_was(amnesic, tmp_path):
    model = tiny.model().to(torch.bfloat16).train()
    before = {name: (weight.clone(), weight.stride()) for name, weight in model.named_parameters()}
    result = tiny.study(model, layer=1, controls=["selectivity"], out=tmp_path / "out")
    assert model.training
    assert model.config.use_cache
    for name, weight in model.named_parameters():
        assert torch.equal(weight, before[name][0])
        assert (weight.dtype, weight.stride(), weight.requires_grad) == (torch.bfloat16, before[name][1], True)
    assert_scores_as(result, model.float().eval())
    assert result.backbone == "GPT2LMHeadModel (in memory)"
    assert "Save it" in amnesic("export", {"out": "x"}, str(_at_head(model, tmp_path)), code=2).error


def _at_head(model, folder):
    tiny.study(model, out=folder / "head")
    return folder / "head"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: ModelSpec(tiny.model()), "Pass it as tokenizer="),
        (lambda: ModelSpec(torch.nn.Linear(2, 2)), "Give a transformers model"),
        (lambda: ModelSpec(tiny.model(), "main"), "takes no revision"),
        (lambda: ModelSpec(tiny.model().transformer, tokenizer=tiny.tokenizer()), "no linear layer follows"),
    ],
)
def test_what_cannot_be_a_model_in_memory_is_refused(given, cause):
    with pytest.raises(AmnesicError, match=cause):
        Backbone(given()).load()


def test_a_trainers_folder_takes_its_tokenizer_from_elsewhere(amnesic, tmp_path):
    model, reader = tiny.model(), tiny.saved(tmp_path / "tokenizer", tiny.tokenizer())
    folder = tiny.saved(tmp_path / "checkpoint-500", model)
    for name in ("optimizer.pt", "training_args.bin"):
        Path(folder, name).write_text("never opened")
    assert "--model.tokenizer" in amnesic("run", {"model.backbone": folder}, code=2).error
    assert "no revision" in amnesic("run", {"model.backbone": folder, "model.revision": "step1"}, code=2).error
    assert_scores_as(tiny.study(folder, tokenizer=reader, out=tmp_path / "out"), model)
    with erasing(transformers.AutoModelForCausalLM.from_pretrained(folder), tmp_path / "out"):
        assert Eraser.load(tmp_path / "out").origin.tokenizer == reader


def adapted(base, **settings):
    torch.manual_seed(1)
    return peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False, **settings)).eval()


def test_an_adapter_is_the_same_model_however_it_is_given(tmp_path):
    base = tiny.saved(tmp_path / "base", tiny.model(), tiny.tokenizer())
    model = adapted(transformers.AutoModelForCausalLM.from_pretrained(base), task_type="CAUSAL_LM")
    adapter, expected = tiny.saved(tmp_path / "adapter", model), tiny.log_likelihood(model)
    assert abs(expected - tiny.log_likelihood(tiny.model())) > 0.01
    result = tiny.study(base, adapter=adapter, layer=1, out=tmp_path / "out")
    assert_scores_as(result, model)
    assert result.adapter == adapter
    digests = {Backbone(each).load().digest(Site(1)) for each in (adapter, ModelSpec(model))}
    assert digests == {Eraser.load(tmp_path / "out").origin.weights}
    assert tiny.log_likelihood(model) == expected
    with erasing(model, tmp_path / "out"):
        assert tiny.log_likelihood(model) == pytest.approx(result.conditions["amnesic"].log_likelihood, abs=1e-4)
    deeper = tiny.saved(tmp_path / "deeper", tiny.model(num_hidden_layers=3), tiny.tokenizer())
    with pytest.raises(AmnesicError, match=r"and its model differ in transformer.h.2"):
        Backbone(ModelSpec(deeper, adapter=adapter)).load()


def test_an_adapter_brings_its_classifier_to_a_language_model(tmp_path):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(TINY_BERT, num_labels=3)
    model = adapted(base, task_type="SEQ_CLS")
    adapter, reader = tiny.saved(tmp_path / "adapter", model), transformers.AutoTokenizer.from_pretrained(TINY_BERT)
    data = [Sentence(text, str(len(text) % 2), str(i % 3)) for i, text in enumerate(tiny.TEXTS[:30])]
    result = tiny.study(adapter, data, data[:6], hold=[])
    logits = model(**reader(tiny.TEXTS[:6], padding=True, return_tensors="pt")).logits
    expected = -torch.nn.functional.cross_entropy(logits, torch.arange(6) % 3).item()
    assert result.conditions["vanilla"].log_likelihood == pytest.approx(expected, abs=1e-5)


def test_an_adapter_that_cannot_be_merged_is_refused():
    model = peft.get_peft_model(tiny.model(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(AmnesicError, match="PROMPT_TUNING cannot be merged"):
        Backbone(ModelSpec(model, tokenizer=tiny.tokenizer()))


def pickled(folder, model):
    tiny.saved(folder, model.config, tiny.tokenizer())
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return str(folder)


class _Harmful:
    def __reduce__(self):
        return print, ("ran",)


def test_pickled_weights_load_only_when_asked_and_run_no_code(tmp_path, capsys):
    folder = pickled(tmp_path, tiny.model())
    with pytest.raises(AmnesicError, match=r"--model.allow_pickle true"):
        Backbone(folder).load()
    assert_scores_as(tiny.study(folder, allow_pickle=True), tiny.model())
    torch.save({"weight": _Harmful()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(AmnesicError, match="Cannot load the weights"):
        Backbone(ModelSpec(folder, allow_pickle=True)).load()
    assert "ran" not in capsys.readouterr().out


COMMITS = {"main": "a" * 40, "step1": "b" * 40}
# The conversion is replaced, so that even a fault here reaches no service.
ON_THE_HUB = """
import sys, transformers.modeling_utils
from lightning_amnesic.__main__ import main
transformers.modeling_utils.auto_conversion = lambda *a, **k: print("CONVERSION")
flags = "run --model.backbone lab/model --controls [] --eraser.method mean --audit false --figures []".split()
flags += "--data.max_train_tokens 300 --data.max_eval_tokens 99 --trainer.logger false".split()
flags += ["--trainer.accelerator", "cpu"]
for more in ("--out refused", "--out main --model.allow_pickle true", "--out step1 --model.revision step1"):
    print("exit", main([*flags, *more.split()]))
"""


@pytest.mark.large
def test_a_hub_revision_has_its_commit_recorded_and_nothing_is_converted(tmp_path):
    folders = {"a" * 40: pickled(tmp_path / "a", tiny.model())}
    folders["b" * 40] = tiny.saved(tmp_path / "b", tiny.model(seed=1), tiny.tokenizer())

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = self.path.partition("?")[0].split("/")
            at = next((i for i, part in enumerate(parts) if part in ("resolve", "revision")), None)
            commit = COMMITS["main"] if at is None else COMMITS.get(parts[at + 1], parts[at + 1])
            file = Path(folders[commit], parts[-1])
            about = (
                b"[]" if "tree" in parts else json.dumps({"id": "lab/model", "sha": commit, "siblings": []}).encode()
            )
            body = about if parts[1] == "api" else file.read_bytes() if file.is_file() else None
            self.send_response(404 if body is None else 200)
            headers = {"ETag": xxh3_128_hexdigest(body)} if body else {"X-Error-Code": "EntryNotFound"}
            for name, value in {**headers, "X-Repo-Commit": commit, "Content-Length": len(body or b"")}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": tmp_path / "hub"}
        quiet = {"HF_HUB_DISABLE_TELEMETRY": 1, "HF_HUB_DISABLE_XET": 1, "NO_PROXY": "127.0.0.1"}
        printed = finish(start(["-c", ON_THE_HUB], [sys.executable], tmp_path, **hub, **quiet))
        server.shutdown()
    assert [line for line in printed.splitlines() if line.startswith("exit")] == ["exit 2", "exit 0", "exit 0"], printed
    assert "CONVERSION" not in printed
    assert {name: results(tmp_path / name)["commit"] for name in COMMITS} == COMMITS
    origins = [Eraser.load(tmp_path / name).origin for name in COMMITS]
    assert [each.commit for each in origins] == list(COMMITS.values())
    assert origins[0].weights != origins[1].weights
