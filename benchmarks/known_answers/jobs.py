"""Every family of cases by name, and a family's cases under one seed, kept on disk."""

import argparse
import logging

import torch
from pydantic import TypeAdapter

from benchmarks.known_answers import cases, grammar, published
from benchmarks.known_answers.record import Case
from benchmarks.known_answers.texts import sentences_by_tense
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.stored.folder import safe_name

GRAMMARS = {"grammar, causal": True, "grammar, masked": False}
FAMILIES = [*cases.FAMILIES, *GRAMMARS, *published.QUESTIONS]


def stored_cases(arguments: argparse.Namespace, job: tuple[int, str]) -> list[Case]:
    logging.getLogger("lightning_amnesic").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    (seed, name), kind = job, TypeAdapter(list[Case])
    if not (path := arguments.out / f"{seed}-{safe_name(name)}.json").exists():
        if name in GRAMMARS:
            found = grammar.cases(GRAMMARS[name], seed)
        elif name in published.QUESTIONS:
            found = published.cases(name, seed, arguments.root, arguments.device)
        else:
            found = cases.cases(name, seed, sentences_by_tense("ud-english-ewt", arguments.root), arguments.device)
        write_atomically(path, kind.dump_json(list(found)))
    return kind.validate_json(path.read_bytes())
