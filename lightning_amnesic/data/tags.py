"""The tag sets that readers recognise and properties convert."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

_UPOS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
_MERGED = {"PROPN": "NOUN", "AUX": "VERB", "SCONJ": "ADP", "SYM": "X", "INTJ": "X", "CONJ": "CCONJ", "PRT": "PART"}
COARSE_OF_UNIVERSAL = {tag: tag for tag in _UPOS.split()} | _MERGED

# The usual mapping by tag alone, with the tags that the web treebank and OntoNotes add.
_PENN = {
    "ADJ": "JJ JJR JJS",
    "ADP": "IN",
    "ADV": "RB RBR RBS WRB",
    "CCONJ": "CC",
    "DET": "DT EX PDT WDT",
    "NOUN": "NN NNS NNP NNPS",
    "NUM": "CD",
    "PART": "POS RP TO",
    "PRON": "PRP PRP$ WP WP$",
    "PUNCT": ". , : ; ! ? `` '' \" ( ) # $ -LRB- -RRB- -LSB- -RSB- -LCB- -RCB- HYPH NFP",
    "VERB": "MD VB VBD VBG VBN VBP VBZ AUX AUXG BES HVS",
    "X": "ADD AFX FW GW LS SYM UH XX",
}
COARSE_OF_PENN = {tag: coarse for coarse, tags in _PENN.items() for tag in tags.split()}

_PREFIXED = re.compile(r"[BIESLUM]-(.+)")
_BARE_PREFIXES = ("B", "I", "E", "S")
_ENTITY_TYPES = {"PER", "PERS", "PERSON", "LOC", "LOCATION", "GPE", "ORG", "ORGANIZATION", "ORGANISATION", "MISC"}
_PHRASE_TYPES = {"NP", "VP"}
_ROLE_TYPES = {"V", "ARG0", "ARG1", "A0", "A1"}


def coarse_tag(tag: str) -> str | None:
    """The 12-tag class of a universal or Penn tag. Of an undecided one, such as `VBG|NN`, the first counts."""
    tag = tag.partition("|")[0]
    return COARSE_OF_UNIVERSAL.get(tag) or COARSE_OF_PENN.get(tag)


def is_entity_tag(tag: str) -> bool:
    return tag == "O" or _PREFIXED.fullmatch(tag) is not None


def is_tag(text: str) -> bool:
    """Whether this is an entity tag or a part of speech that we know."""
    return is_entity_tag(text) or coarse_tag(text) is not None


def entity_type(tag: str) -> str:
    """An IOB1, IOB2, BIOES or BILOU tag without its prefix, such as B-."""
    if tag in _BARE_PREFIXES:
        return "ENTITY"
    match = _PREFIXED.fullmatch(tag)
    return match[1] if match else tag


def several_in(cell: str) -> list[str]:
    """The parts of a cell such as `B-PER,B-ORG`, or none if it has only one."""
    parts = [part.strip() for part in re.split("[,;|+]", cell)]
    return parts if len(parts) > 1 and all(parts) else []


def are_entity_tags(tags: Collection[str]) -> bool:
    """Whether a column holds entity tags. Chunks, semantic roles and words such as `U-turn` have the same form."""
    types = {entity_type(tag).upper() for tag in tags if tag != "O"}
    if types & (_PHRASE_TYPES | _ROLE_TYPES):
        return False
    if types & _ENTITY_TYPES:
        return "O" in tags or all(map(is_entity_tag, tags))
    marked = [tag for tag in tags if tag != "O" and (is_entity_tag(tag) or tag in _BARE_PREFIXES)]
    if not any(tag[0] in "BI" for tag in marked):
        return False
    return 2 * len(marked) >= len(tags) - 1 if "O" in tags else all(map(is_entity_tag, tags))


def kind_of(labels: Sequence[str]) -> str | None:
    """The usual name for a column with these labels, if they are of a known kind."""
    counts = Counter(labels)

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(count for label, count in counts.items() if test(label)) > len(labels)

    if are_entity_tags(counts):
        return "ner"
    if mostly(is_entity_tag) and "NP" in map(entity_type, counts):
        return "chunk"
    return "upos" if mostly(COARSE_OF_UNIVERSAL.get) else "xpos" if mostly(coarse_tag) else None
