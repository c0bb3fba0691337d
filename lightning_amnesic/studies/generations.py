"""What a model writes after a few prompts, with and without erasure."""

from contextlib import ExitStack
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.positions import ALL
from lightning_amnesic.data.written import REPLY
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.anatomy import intercept
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.loading.weights import computing_in
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.stored.results import Generation
from lightning_amnesic.studies.questions import Question

_MOST_PROMPTS = 4
_NEW_TOKENS = 24


def generations(data: StudyData, question: Question, count: int, seed: int) -> list[Generation] | None:
    """Greedy continuations of randomly drawn prompts, so that they are typical and not the most striking."""
    backbone = data.backbone
    prompts = [each for each in data.scored_windows if len(each.ids) < backbone.limit and each.edit.any()]
    if not data.task.continues_prompts or not data.ranks.first:
        return None
    found = []
    for i in np.random.RandomState(seed).permutation(len(prompts))[: min(count, _MOST_PROMPTS)]:
        window, sentence = prompts[i], data.corpus.dev[prompts[i].sentence]
        prompt = backbone.tokenizer.decode(window.ids[window.words >= 0]).strip()
        if data.task.request.chat_template:
            prompt = "\n".join(f"{each.role}: {each.text}" for each in sentence.written() if each != REPLY)
        after = _written(backbone, window, question, data.task.request.edit_at == ALL)
        found.append(Generation(prompt=prompt, before=_written(backbone, window), after=after))
    return found or None


def _greedy(model: Any) -> Any:
    """The same layers, with none of the checkpoint's penalties or bans, which `generate` would otherwise apply."""
    from transformers import GenerationConfig

    plain, end = copy(model), model.generation_config.eos_token_id
    plain.generation_config = GenerationConfig(do_sample=False, use_cache=True, eos_token_id=end, pad_token_id=0)
    return plain


def _written(backbone: Backbone, window: Window, question: Question | None = None, onward: bool = False) -> str:
    """The question's eraser acts where the study edits the prompt, and if `onward` on each new token too."""
    model, ids = _greedy(backbone.model), torch.from_numpy(window.ids).to(backbone.device)[None]
    edited = window.edit.tolist()

    def erase(states: Tensor) -> Tensor:
        assert question is not None
        # With a cache, and at the head, a step has only the last positions.
        chosen = torch.tensor(edited[-states.shape[1] :], device=states.device)
        edited.append(onward)
        return torch.where(chosen[None, :, None], question.eraser(states), states)

    with ExitStack() as stack, torch.no_grad():
        if question is not None:
            stack.enter_context(intercept(model, backbone.anatomy, question.site, erase))
        with computing_in(model, backbone.dtype):
            most = min(_NEW_TOKENS, backbone.limit - len(window.ids))
            written = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=most)
    return backbone.tokenizer.decode(written[0, len(window.ids) :], skip_special_tokens=True)
