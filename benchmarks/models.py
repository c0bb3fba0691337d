"""Studies on models of several kinds, on UD English EWT, with their time and memory.

python -m benchmarks.models OUT [--root FOLDER_WITH_THE_TREEBANK] [--only pythia albert chat lora large]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from lightning_amnesic import load_result
from lightning_amnesic.data import Corpus, Source, load_corpus
from lightning_amnesic.runtime.files import cache_folder

EWT = "ud-english-ewt"
TREEBANK = f"--data.corpus {EWT} --data.masked false --data.max_train_tokens 20000 --data.max_eval_tokens 5000"
LEACE = "--eraser.method leace --controls [rand,matched]"
# Llama 3.2 1B's shape, whose vocabulary makes a fifth of its weights.
LARGE = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}


def pythia(_out: Path, _corpus: Corpus) -> str:
    return f"--model.backbone EleutherAI/pythia-70m {TREEBANK} {LEACE} --model.layer 3"


def albert(_out: Path, _corpus: Corpus) -> str:
    return f"--model.backbone albert/albert-base-v2 {TREEBANK} {LEACE} --model.layer 6"


def chat(out: Path, corpus: Corpus) -> str:
    """Short sentences as a user's messages. Does the reply's first token depend on whether one is a question?"""
    for name, sentences in (("train", corpus.train), ("dev", corpus.dev)):
        texts = dict.fromkeys(each.written()[0].text for each in sentences if 3 < len(each.words) < 16)
        questions, statements = ([text for text in texts if text.endswith(mark)] for mark in "?.")
        rows = [
            {"messages": [{"role": "user", "content": text}], "mood": mood}
            for mood, chosen in (("question", questions), ("statement", statements[: 4 * len(questions)]))
            for text in chosen
        ]
        (out / f"chat-{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = f"--data.train {out}/chat-train.jsonl --data.dev {out}/chat-dev.jsonl --data.property mood"
    model = "--model.backbone HuggingFaceTB/SmolLM2-135M-Instruct --model.layer 20"
    return f"{model} {data} --data.chat_template true {LEACE}"


def lora(out: Path, corpus: Corpus) -> str:
    """Trains an adapter for 100 steps on the treebank's text."""
    import peft

    name = "distilbert/distilgpt2"
    if not (out / "adapter").exists():
        torch.manual_seed(0)
        tokenizer, base = (
            kind.from_pretrained(name) for kind in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
        )
        model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)).train()
        ids = torch.tensor(
            tokenizer("".join(tokenizer.bos_token + x.written()[0].text for x in corpus.train)).input_ids
        )
        optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 2e-3)
        for _ in range(100):
            batch = ids[torch.randint(len(ids) - 32, (4, 1)) + torch.arange(32)]
            model(input_ids=batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(out / "adapter")
    return f"--model.backbone {name} --model.adapter {out}/adapter {TREEBANK} {LEACE}"


def large(out: Path, _corpus: Corpus) -> str:
    """Random weights in bfloat16, and every flag at its default but the sample's size."""
    if not (out / "large-model").exists():
        config = transformers.LlamaConfig(**LARGE, num_key_value_heads=8, tie_word_embeddings=True)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(out / "large-model")
    model = f"--model.backbone {out}/large-model --model.tokenizer openai-community/gpt2"
    return (
        f"{model} --data.corpus {EWT} --data.max_train_tokens 13000 --data.max_eval_tokens 1000 --trainer.max_epochs 1"
    )


STUDIES: dict[str, Callable[[Path, Corpus], str]] = {x.__name__: x for x in (pythia, albert, chat, lora, large)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--root")
    parser.add_argument("--only", nargs="+", choices=list(STUDIES), default=list(STUDIES))
    chosen = parser.parse_args()
    chosen.out.mkdir(parents=True, exist_ok=True)
    corpus = load_corpus(Source(EWT, chosen.root), seed=0, cache_dir=cache_folder())
    for name in chosen.only:
        flags = STUDIES[name](chosen.out, corpus).split()
        flags += ["--data.root", chosen.root] if chosen.root and EWT in flags else []
        flags += [
            "--out",
            str(chosen.out / name),
            "--trainer.logger",
            "false",
            "--trainer.enable_progress_bar",
            "false",
        ]
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "lightning_amnesic", "run", *flags])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{name} failed")
        seconds, outcome = (
            time.perf_counter() - start,
            load_result(chosen.out / name).model_dump()["verdict"]["outcome"],
        )
        print(f"| {name} | {outcome} | {seconds:.0f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
