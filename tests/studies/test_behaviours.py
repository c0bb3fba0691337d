"""Narrow questions, on a model whose answer is known: the verb's place copies the subject's number in block 2."""

import csv
import json
import math
import re
from pathlib import Path

import pytest
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import AmnesicError, Eraser, Sentence, erasing, load_result
from tests.support import results, wandb_history, wandb_records

NOUNS = [f"{letter}{end}" for letter in "bcdfghjklmnpqrtvwxyz" for end in ("", "s")]
FILLERS = [f"w{i}" for i in range(12)]
WORDS = ["<s>", "<unk>", "is", "are", *NOUNS, *FILLERS]
NUMBER, IS_NOUN, COPIED = 0, 1, 2
ITEMS = {"data.train": "nouns.jsonl", "data.dev": "items.jsonl", "data.property": "number"}
CHOICE = {**ITEMS, "data.score_at": "verb", "data.foil": "wrong", "eraser.method": "leace", "resamples": 200}


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """Three blocks, of which the second attends to the noun and writes its number where the decoder reads it."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder, width = tmp_path_factory.mktemp("copier"), 64
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", unk_token="<unk>").save_pretrained(
        folder
    )
    shape = {"n_embd": width, "n_layer": 3, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=len(WORDS), tie_word_embeddings=False, **shape)
    )
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("ln_" in name and name.endswith("weight"))
        embeddings, attention = model.transformer.wte.weight, model.transformer.h[1].attn
        embeddings[:, 4:] = torch.randn(len(WORDS), width - 4, generator=random)
        model.transformer.wpe.weight[:, 4:] = torch.randn(1024, width - 4, generator=random)
        for noun in NOUNS:
            embeddings[WORDS.index(noun), [NUMBER, IS_NOUN]] = torch.tensor([2.0 if noun[1:] else -2.0, 6.0])
        attention.c_attn.bias[0], attention.c_attn.weight[IS_NOUN, width] = 6, 6
        attention.c_attn.weight[[NUMBER, 3], 2 * width] = torch.tensor([1.0, -1.0])
        attention.c_proj.weight[0, COPIED] = 4
        model.lm_head.weight[2:4, [COPIED, 3]] = torch.tensor([[-3.0, 3.0], [3.0, -3.0]])
    model.save_pretrained(folder)
    return str(folder)


def rows(count, verb=True):
    for i in range(count):
        noun, before = NOUNS[i % 40], [FILLERS[(i // 40 + i // 480 + j) % 12] for j in range(1 + i // 40 % 3)]
        right, wrong = ("are", "is") if noun[1:] else ("is", "are")
        words = [*before, noun, FILLERS[i % 11], right] if verb else [*before, noun]
        number = [("Plur" if noun[1:] else "Sing") if word == noun else None for word in words]
        columns = {"subject": len(before), "verb": len(words) - 1, "wrong": wrong, "bad": [*words[:-1], wrong]}
        yield {"words": words, "number": number, **(columns if verb else {})}


def write(name, content):
    with open(name, "w") as file:
        file.write("\n".join(map(json.dumps, content)))


@pytest.fixture
def ask(amnesic, copier):
    write("nouns.jsonl", rows(800, verb=False))
    write("items.jsonl", rows(80))
    return lambda command, settings, **keywords: amnesic(command, {"model.backbone": copier, **settings}, **keywords)


def test_the_map_finds_the_number_where_it_is_and_marks_what_cannot_be_reached(ask, tmp_path):
    settings = {
        "positions": ["subject", "scored", "last"],
        "layers": [1, 2, 3],
        "interventions": ["swap"],
        "out": "out",
    }
    printed = ask("layers", {**CHOICE, **settings, "figures": ["png"], "recovery": False, "trainer.logger": True}).out
    found = {(each.edit_at, each.layer): each for each in load_result("out").layers}
    verdicts = {place: each.verdict.reason or each.verdict.outcome for place, each in found.items()}
    assert [verdicts["subject", layer] for layer in (1, 2, 3)] == ["used", "no evidence of use", "out of reach"]
    assert [verdicts["last", layer] for layer in (1, 2, 3)] == ["out of reach"] * 3
    assert [verdicts["scored", layer] == "used" for layer in (1, 2, 3)] == [False, True, True]
    accuracies = {name: each.accuracy for name, each in found["subject", 1].conditions.items()}
    assert (accuracies["vanilla"], accuracies["swap"]) == (1, 0)
    assert (found["subject", 1].movement, list(found["subject", 3].conditions)) == (None, ["vanilla"])
    assert "matched_move" in found["scored", 2].conditions
    assert (found["scored", 1].movement.separated, found["scored", 2].movement.separated > 0.9) == (0, True)
    rows = [
        line.replace("* ", "*").replace("? ", "").split()[1:]
        for line in printed.splitlines()
        if re.match(r"[123]  ", line)
    ]
    marks = [[cell[0] if cell[0] in "*n" else "" for cell in row] for row in rows]
    assert marks == [["*", "", "n"], ["", "*", "n"], ["n", "*", "n"]]
    assert "Layer by position" in (tmp_path / "out" / "report.html").read_text()
    logged = {key: value for row in wandb_history(wandb_records("out")) for key, value in row.items()}
    assert logged["layer/1/subject/swap/margin"] == found["subject", 1].conditions["swap"].margin < 0
    assert {key.split(".")[0] for key in logged} >= {"figures/positions", "tables/positions"}


def test_a_run_gives_plain_transformers_figures_and_so_does_erasing(ask, copier):
    ask("run", {**CHOICE, "model.layer": 1, "eraser.method": "inlp", "examples": 80, "out": "out"})
    result, model = load_result("out"), transformers.AutoModelForCausalLM.from_pretrained(copier)
    before, after = [], []
    for row in rows(80):
        ids = torch.tensor([[WORDS.index(word) for word in ["<s>", *row["words"]]]])
        answers = [WORDS.index(row["words"][-1]), WORDS.index(row["wrong"])]
        before.append(model(ids).logits[0, -2].log_softmax(0)[answers].tolist())
        with erasing(model, "out", positions=row["subject"] + 1):
            after.append(model(ids).logits[0, -2].log_softmax(0)[answers].tolist())
    for name, (right, wrong) in (("vanilla", torch.tensor(before).T), ("amnesic", torch.tensor(after).T)):
        condition = result.conditions[name]
        assert condition.margin == pytest.approx(float((right - wrong).mean()), abs=1e-4)
        assert condition.accuracy == pytest.approx(float((right > wrong).float().mean()))
        assert condition.perplexity == pytest.approx(math.exp(-right.mean()), rel=1e-4)
    assert (result.task, result.tokens.eval, result.by_label["Plur"].tokens) == ("choice", 80, 40)
    assert result.by_label["Plur"].accuracy["amnesic"] == pytest.approx(float((right > wrong)[1::2].float().mean()))
    assert result.curves["amnesic"].accuracy[-1] == pytest.approx(condition.accuracy)
    assert len(result.examples) == int((right <= wrong).sum()) > 0
    assert all(each.word == each.gold == each.before != each.after for each in result.examples)
    assert "selectivity" not in result.conditions


@pytest.mark.large
def test_the_other_commands_take_a_choice(ask):
    write("nouns.jsonl", rows(400))
    settings = {**CHOICE, "model.layer": 1}
    ask("labels", {**settings, "interventions": ["swap"], "controls": [], "audit": False, "out": "labels"})
    assert [each.conditions["swap"].accuracy for each in load_result("labels").labels.values()] == [0, 0]
    del settings["resamples"]
    ask("fit", {**settings, "model.learning_rate": 0.05, "data.train_batch_size": 32, "out": "fit"})
    for command in ("validate", "test", "predict"):
        ask(command, {"ckpt_path": "fit/checkpoints/last.ckpt", "out": command})
    validated, tested = (json.loads(Path(name, "metrics.json").read_text())["metrics"] for name in ("validate", "test"))
    assert tested["amnesic/accuracy"] < 0.8 < validated["heldout/accuracy"] <= tested["selectivity/accuracy"] == 1
    with open("predict/predictions.csv") as file:
        predicted = list(csv.DictReader(file))
    assert (
        [row["gold"] for row in predicted]
        == [row["before"] for row in predicted]
        == [row["words"][-1] for row in rows(80)]
    )
    assert sum(row["after"] == row["gold"] for row in predicted) / 80 == pytest.approx(tested["amnesic/accuracy"])


def test_a_label_on_a_prompts_last_word(ask):
    settings = {"data.dev": "nouns.jsonl", "model.layer": 1, "eraser.method": "leace", "interventions": ["swap"]}
    ask("run", {**ITEMS, **settings, "controls": ["rand"], "out": "out"})
    found = results("out")
    assert (found["tokens"]["train"], found["tokens"]["eval"], found["scored_on"]) == (800, 800, "agreement")
    assert (found["conditions"]["swap"]["accuracy"], found["verdict"]["outcome"]) == (0, "used")


def test_sentences_in_memory_and_evaluation_data_with_no_labels(copier):
    train = [Sentence(row["words"], row["number"]) for row in rows(800, verb=False)]
    dev = [
        Sentence(row["words"], None, positions={"noun": row["subject"]}, foil=[*row["words"][:-1], row["wrong"]])
        for row in rows(80)
    ]
    settings = {"layer": 1, "edit_at": "noun", "method": "leace", "trainer": {"accelerator": "cpu"}}
    result = lightning_amnesic.run(copier, train, dev, controls=["rand"], **settings)
    assert result.conditions["amnesic"].accuracy < 0.8 < result.conditions["vanilla"].accuracy
    assert "dev-unlabelled" in [note.code for note in result.notes]
    with pytest.raises(AmnesicError, match="A swap needs to know each vector's class"):
        lightning_amnesic.run(copier, train, dev, interventions=["swap"], **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"line \d+: an edit at labelled cannot reach the scored place from the output head.* a layer from 0 to 2"),
        ({"model.layer": 3}, "cannot reach the scored place from layer 3.* --data.edit_at scored"),
        ({"data.score_at": "all", "data.foil": "bad"}, "cannot reach the scored place from the output head"),
        ({"model.layer": 1, "data.edit_at": "verb"}, "Edit words that come before it"),
    ],
)
def test_an_edit_that_cannot_reach_the_scored_place_is_refused(ask, settings, message):
    assert re.search(message, ask("run", {**CHOICE, **settings}, code=2).error)


@pytest.mark.parametrize(
    ("foil", "cause"), [("\u200b", "yields no piece"), ("IS", "the same pieces"), ("\u2603", "does not know")]
)
def test_an_item_whose_foil_the_model_cannot_tell_from_the_word_is_left_out(amnesic, foil, cause):
    write("nouns.jsonl", rows(80, verb=False))
    write("items.jsonl", [{**row, "wrong": foil} if i == 2 else row for i, row in enumerate(rows(4))])
    amnesic("run", {**CHOICE, "model.layer": 1, "controls": [], "audit": False, "out": "out"})
    (note,) = (each for each in load_result("out").notes if each.code == "items-left-out")
    assert (load_result("out").tokens.eval, note.count) == (3, 1)
    assert cause in note.message
    assert "items.jsonl, line 3" in note.message


def test_an_edit_that_reaches_few_sentences_is_never_no_evidence_of_use(ask):
    write("items.jsonl", [{**row, "subject": row["subject"] if i < 8 else []} for i, row in enumerate(rows(80))])
    settings = {**CHOICE, "model.layer": 2, "data.edit_at": "subject", "controls": ["rand"], "out": "out"}
    ask("run", settings)
    result = load_result("out")
    assert (result.verdict.reason, result.reached) == ("edit can miss", 0.1)
    assert "partly-out-of-reach" in [note.code for note in result.notes]
    write("items.jsonl", rows(80))
    assert "the data's digest" in ask("run", settings, code=2).error


def test_erasing_takes_positions_and_keeps_them_while_generating(ask, copier):
    ask("run", {**CHOICE, "model.layer": 1, "controls": [], "audit": False, "out": "out"})
    model, eraser = transformers.AutoModelForCausalLM.from_pretrained(copier), Eraser.load("out")
    ids = torch.tensor([[0, 50, 5, 51], [0, 4, 52, 0]])
    states = model(ids, output_hidden_states=True).hidden_states[1]
    second = torch.tensor([[False, False, True, False]] * 2)
    last = torch.tensor([[False, False, False, True], [False, False, True, False]])
    for positions, expected in [
        (2, second),
        ([2], second),
        (second[0].tolist(), second),
        (last, last),
        ("last", last),
        ("all", ids > 0),
    ]:
        with erasing(model, eraser, positions=positions):
            found = model(ids, output_hidden_states=True).hidden_states[1]
        torch.testing.assert_close(found, torch.where(expected[..., None], eraser(states), states))
    for positions, index in [([0], 0), ([True, False, False, False], 0), ([2], 2), ("last", 3)]:
        with erasing(model, eraser, positions=positions):
            made = model.generate(ids[:1], max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
        with erasing(model, eraser, positions=index):
            torch.testing.assert_close(torch.cat(made.logits), model(made.sequences).logits[0, 3:-1])
    with pytest.raises(AmnesicError, match="fitted only on the words that have number"), erasing(model, eraser):
        model(ids)
    for positions in (4, -1, [True], "first", [0, 0, 1, 0], [1.5]):
        with pytest.raises(AmnesicError, match="Give"), erasing(model, eraser, positions=positions):
            model(ids)
