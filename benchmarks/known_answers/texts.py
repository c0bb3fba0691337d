"""Short treebank sentences, each behind a name. The sentence's tense is the task, and the kind of name is the cue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lightning_amnesic.data import Source, load_corpus
from lightning_amnesic.runtime.files import cache_folder

_NAMES = {
    "female": """mary anna sarah emma laura julia alice helen susan linda karen nancy lisa emily maria rachel rebecca
        claire sophie olivia jessica hannah amy kate lucy diana ruth carol betty jane elizabeth margaret
        barbara jennifer patricia catherine michelle amanda melissa angela""",
    "male": """john david michael james robert peter paul mark george thomas richard daniel steven kevin brian
        edward henry jack harry frank charles joseph william andrew matthew anthony eric jason ryan adam
        simon patrick philip roger carl ralph bruce keith gary larry""",
    "place": """london berlin madrid rome tokyo boston chicago dublin vienna moscow cairo delhi toronto lisbon oslo
        prague warsaw athens seattle denver miami atlanta detroit glasgow munich milan beijing seoul bangkok
        manila lagos nairobi lima havana ottawa montreal zurich geneva brussels amsterdam""",
}
NAMES = {kind: names.split() for kind, names in _NAMES.items()}
KINDS = list(NAMES)
MARKS = (":", ",")
ANSWERS = ("then", "now")
TENSES = ("past", "present", "none")
_LENGTHS = range(3, 13)

Pools = Sequence[Sequence[Sequence[str]]]
"""For each tense, its sentences."""


@dataclass(frozen=True)
class Text:
    """`kind` is the name's, `mark` follows the name, and `gold` is the right answer."""

    name: str
    kind: int
    mark: int
    body: Sequence[str]
    gold: int

    @property
    def words(self) -> list[str]:
        return [self.name, MARKS[self.mark], *self.body]

    def renamed(self, kind: int, random: np.random.Generator) -> "Text":
        return replace(self, name=str(random.choice(NAMES[KINDS[kind]])), kind=kind)


def sentences_by_tense(corpus: str, root: str | None) -> Pools:
    read = load_corpus(Source(corpus, root, property="feats:Tense"), seed=0, cache_dir=cache_folder(None))
    names = {name for each in NAMES.values() for name in each}
    pools: list[set[tuple[str, ...]]] = [set(), set(), set()]
    for sentence in (*read.train, *read.dev):
        words, tenses = tuple(word.lower() for word in sentence.words), set(sentence.word_labels())
        if len(words) in _LENGTHS and not names.intersection(words) and max(map(len, words)) < 15:
            pools[0 if "Past" in tenses else 1 if "Pres" in tenses else 2].add(words)
    return [sorted(pool) for pool in pools]


def parted(pools: Pools, random: np.random.Generator) -> list[Pools]:
    """Sentences to train a model on, to fit on and to evaluate on, with none in common."""
    cuts = [np.split(random.permutation(len(pool)), [len(pool) * 4 // 10, len(pool) * 8 // 10]) for pool in pools]
    return [[[pool[i] for i in cut[part].tolist()] for pool, cut in zip(pools, cuts, strict=True)] for part in range(3)]


def _tied(values: np.ndarray, strength: float, classes: int, random: np.random.Generator) -> np.ndarray:
    """Values that copy the given ones with the probability `strength`, which is then their correlation."""
    return np.where(random.random(len(values)) < strength, values, random.integers(classes, size=len(values)))


@dataclass(frozen=True)
class Recipe:
    """The correlations of the name with the tense, of the mark with the tense, and of the name with the mark.

    If it `computes`, the answer is the first only for a woman's name before a past tense.
    """

    classes: int = 2
    name_with_tense: float = 0.0
    mark_with_tense: float = 0.0
    name_with_mark: float = 0.0
    computes: bool = False

    def texts(self, pools: Pools, count: int, random: np.random.Generator) -> list[Text]:
        tenses = random.integers(self.classes, size=count)
        marks = _tied(tenses, self.mark_with_tense, 2, random)
        kinds = _tied(
            marks if self.name_with_mark else tenses, self.name_with_mark or self.name_with_tense, self.classes, random
        )
        gold = np.maximum(tenses, kinds) if self.computes else tenses
        return [
            Text("", 0, mark, pools[tense][int(random.integers(len(pools[tense])))], answer).renamed(kind, random)
            for tense, mark, kind, answer in np.transpose([tenses, marks, kinds, gold]).tolist()
        ]
