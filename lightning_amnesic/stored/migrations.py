"""What older files meant by the keys that they lack. No other module knows of an earlier release."""

from collections.abc import Mapping
from typing import Any

# Release 0.1 edited every word, tokenised each word alone, stopped INLP by the paper's rule, and held nothing.
_STUDY_OF_0_1: dict[str, Any] = {
    "data.edit_at": "all",
    "data.spacing": "words",
    "eraser.stop": "majority",
    "interventions": [],
    "data.hold": [],
    "data.group": None,
    "data.by": None,
}
_TERMS_OF_0_1 = {
    "masked-lm": {"aim": "to predict words", "measure": "word-prediction accuracy", "unmasked": "non-masked"},
    "causal-lm": {"aim": "to predict the next token", "measure": "next-token accuracy"},
    "sequence-classification": {"aim": "for its task", "measure": "task accuracy", "unit": "texts"},
    "token-classification": {"aim": "for its task", "measure": "task accuracy"},
}


def identity(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The identity in a `study.json`. Up to release 0.2, `--data.score_at` alone did not mask the scored word,
    no study had counterfactuals, and each masked piece had a pass of its own.
    """
    of_0_2 = {"masking for --data.score_at alone": False, "data.counterfactual": "none", "data.mask_every": None}
    later = ("smallest_effect", "parts", "top", "judge", "max_new_tokens", "strengths", "data.answer", "model.prompts")
    return {**_STUDY_OF_0_1, **of_0_2, **dict.fromkeys(later), **stored}


def checkpoint_settings(stored: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """A checkpoint's flags, by group. Up to release 0.2, NA was a class, and pieces were masked one by one."""
    data = {"edit_at": "all", "spacing": "words", "missing": [], "mask_every": None, "group": None, **stored["data"]}
    return {
        "model": dict(stored["model"]),
        "data": data,
        "eraser": {"stop": None, **stored["eraser"]} if stored["eraser"] else {},
    }


def result(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a `results.json`. Release 0.1 did not store its task's words."""
    if "terms" in stored:
        return dict(stored)
    terms = _TERMS_OF_0_1.get(str(stored.get("task")), _TERMS_OF_0_1["token-classification"])
    agreement = {"measure": "agreement with the unerased model", "heading": "Agreement"}
    return {**stored, "terms": terms | (agreement if stored.get("scored_on") == "agreement" else {})}
