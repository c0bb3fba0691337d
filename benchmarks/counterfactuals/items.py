"""Seven kinds of minimal pair. A language model wrote the frames and the word lists."""

from random import Random
from typing import NamedTuple

import pandas as pd


class Kind(NamedTuple):
    """`frame` has the `{cue}` and ends before the answer. Each of `cues` and `answers` is two words with a slash."""

    frame: str
    cues: str
    answers: str


_PEOPLE = "farmer teacher doctor pilot singer lawyer driver student officer manager worker player author guard"
_FILLERS = {
    "person": _PEOPLE,
    "other": "soldier judge coach artist captain priest editor",
    "thing": "car window tree building table bridge door house garden river",
    "near": "near behind beside by outside",
    "met": "met saw liked knew called helped",
    "old": "old new small big red strange",
}
_NUMBERS = " ".join(f"{noun}/{noun}s" for noun in _PEOPLE.split())
_GENDERS = "man/woman boy/girl father/mother son/daughter brother/sister husband/wife uncle/aunt king/queen"
KINDS = {
    "subject and verb": Kind("The {cue} {near} the {old} {thing}", _NUMBERS, "is/are was/were has/have"),
    "pronoun": Kind("The {cue} {near} the {old} {thing} smiled because", _GENDERS, "he/she"),
    "reflexive": Kind("The {cue} who {met} the {other} {near} the {thing} hurt", _NUMBERS, "himself/themselves"),
    "determiner": Kind("The {person} {met} {cue} very {old}", "this/these that/those", "car/cars dog/dogs book/books"),
    "polarity": Kind("Today {cue} {person} {near} the {old} {thing} has seen", "no/the", "any/some"),
    "conjunction": Kind("They {met} {cue} the {person} {near} the {thing}", "either/neither", "or/nor"),
    "tense": Kind("And {cue} the {person} {near} the {old} {thing}", "yesterday/tomorrow", "did/will"),
}


def pairs(name: str, count: int, seed: int = 0) -> pd.DataFrame:
    """Two rows for each of `count` different pairs."""
    kind, random, made = KINDS[name], Random(seed), dict[str, list[dict[str, object]]]()
    while len(made) < count:
        words = {slot: random.choice(options.split()) for slot, options in _FILLERS.items()}
        cues, answers = (random.choice(each.split()).split("/") for each in (kind.cues, kind.answers))
        prompts, at = [kind.frame.format(cue=cue, **words) for cue in cues], kind.frame.split().index("{cue}")
        made[prompts[0]] = [
            {"text": f"{prompt} {answers[side]} .", "side": "ab"[side], "wrong": answers[1 - side]}
            | {"cue": at, "answer": len(prompt.split()), "pair": prompts[0]}
            for side, prompt in enumerate(prompts)
        ]
    return pd.DataFrame([row for rows in made.values() for row in rows])
