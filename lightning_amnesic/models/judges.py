"""What scores a whole reply: a sequence classifier, or the user's function."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_hexdigest

from lightning_amnesic.data.record import shown
from lightning_amnesic.data.values import to_python
from lightning_amnesic.errors import AmnesicError, one_line, require
from lightning_amnesic.models.loading.pretrained import ModelSpec, Pretrained
from lightning_amnesic.models.loading.weights import weights_digest
from lightning_amnesic.runtime.importing import imported, is_import_path
from lightning_amnesic.runtime.ranks import CPU

NEAR = 0.1
"""Two scores this close agree."""
_TEXTS_AT_ONCE = 32
_CONTRACT = "It must take (reply) or (prompt, reply), and return a finite number, or True or False."


class Judge(ABC):
    """`outputs` names its scores. If it `classifies`, they are the log-odds of classes."""

    outputs: Sequence[str] = ("of the judge",)
    classifies = False

    @abstractmethod
    def __call__(self, prompts: Sequence[str], replies: Sequence[str], device: torch.device) -> np.ndarray:
        """Scores [replies, outputs]."""

    @property
    @abstractmethod
    def digest(self) -> str | None:
        """Of its weights or its code, so that no study goes on under another judge."""

    def agrees(self, scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether it rules alike [replies], given two sets of its scores."""
        return (np.abs(scores - others) <= NEAR).all(1)


class FunctionJudge(Judge):
    def __init__(self, function: Callable[..., object], name: str) -> None:
        require(callable(function), f"--judge {name} is not a function. Name one as module.function.")
        self.function, self.name, self.takes_prompt = function, name, False
        with suppress(ValueError):  # a built-in function may have no signature
            parameters = inspect.signature(function).parameters.values()
            self.takes_prompt = sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters) > 1

    def __call__(self, prompts: Sequence[str], replies: Sequence[str], device: torch.device) -> np.ndarray:
        return np.array(list(map(self._score, prompts, replies)))[:, None]

    def _score(self, prompt: str, reply: str) -> float:
        try:
            score = to_python(self.function(prompt, reply) if self.takes_prompt else self.function(reply))
        except Exception as error:
            raise AmnesicError(
                f"The judge {self.name} raised {type(error).__name__} ({one_line(error)}) on the reply {shown(reply)}. "
                f"{_CONTRACT}"
            ) from error
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise AmnesicError(f"The judge {self.name} gave {shown(score)} for the reply {shown(reply)}. {_CONTRACT}")
        return float(score)

    @property
    def digest(self) -> str | None:
        own = self.function if inspect.isroutine(self.function) else type(self.function)
        with suppress(OSError, TypeError):  # it may have been typed at a prompt
            return xxh3_64_hexdigest(inspect.getsource(own).encode())
        return None


class ClassifierJudge(Judge):
    """It reads the reply alone. Of two classes, only the second's log-odds are kept."""

    def __init__(self, name: str) -> None:
        self.source = source = Pretrained(ModelSpec(name))
        require(
            source.objective.pools and not source.objective.finds_spans,
            f"--judge {name} is a {source.objective.name} model. Give a sequence classifier, or module.function.",
        )
        names = [str(source.config.id2label[index]) for index in range(source.config.num_labels)]
        kind = getattr(source.config, "problem_type", None)
        self.classifies = len(names) > 1 and kind != "regression"
        self.exclusive = self.classifies and kind != "multi_label_classification"
        if len(names) > 1:
            self.outputs = names[1:] if self.exclusive and len(names) == 2 else names

    @cached_property
    def model(self) -> Any:
        return self.source.load("float32", CPU).float()

    @property
    def digest(self) -> str:
        return weights_digest(self.model, True)

    def __call__(self, prompts: Sequence[str], replies: Sequence[str], device: torch.device) -> np.ndarray:
        tokenizer, model = self.source.tokenizer, self.model.to(device)
        limit = self.source.limit
        encoded = tokenizer(list(replies), truncation=True, max_length=limit, split_special_tokens=True)["input_ids"]
        encoded = [ids or [tokenizer.eos_token_id] for ids in encoded]  # an empty reply may have no token at all
        lengths, logits = np.array(list(map(len, encoded))), torch.zeros(len(replies), model.config.num_labels)
        # Texts of one length need no padding. Without a padding token, a decoder takes one text at a time.
        most = 1 if model.config.pad_token_id is None else _TEXTS_AT_ONCE
        for rows in (np.flatnonzero(lengths == length).tolist() for length in np.unique(lengths)):
            for chosen in (rows[start : start + most] for start in range(0, len(rows), most)):
                ids = torch.tensor([encoded[row] for row in chosen]).to(device)
                with torch.no_grad():
                    logits[chosen] = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits.cpu()
        if self.exclusive:
            others = logits[:, None].masked_fill(torch.eye(logits.shape[1], dtype=torch.bool), -torch.inf)
            logits = (logits - others.logsumexp(2))[:, -len(self.outputs) :]
        return logits.double().numpy()

    def agrees(self, scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        if self.exclusive and len(self.outputs) > 1:
            return scores.argmax(1) == others.argmax(1)
        return ((scores > 0) == (others > 0)).all(1) if self.classifies else super().agrees(scores, others)


def judge_of(given: Callable[..., object] | str) -> Judge:
    """A name is a function's if it is an import path, and no folder."""
    if not isinstance(given, str):
        return FunctionJudge(given, getattr(given, "__name__", type(given).__name__))
    if not is_import_path(given) or Path(given).is_dir():
        return ClassifierJudge(given)
    try:
        function = imported(given)
    except Exception as error:
        raise AmnesicError(
            f"Importing --judge {given} failed ({one_line(error)}). Give module.function, with the module installed or "
            "in the current folder, or a classifier's hub name or folder."
        ) from error
    return FunctionJudge(function, given)
