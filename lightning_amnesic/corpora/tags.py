"""The tag sets that readers recognise and properties convert."""

import re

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

_POSITIONED = re.compile(r"[BIESLUM]-(.+)")


def coarse_tag(tag: str) -> str | None:
    """The 12-tag class of a universal or Penn tag. Of an undecided one, such as `VBG|NN`, the first counts."""
    tag = tag.partition("|")[0]
    return COARSE_OF_UNIVERSAL.get(tag) or COARSE_OF_PENN.get(tag)


def is_entity_tag(tag: str) -> bool:
    return tag == "O" or _POSITIONED.fullmatch(tag) is not None


def is_tag(text: str) -> bool:
    """Whether this is an entity tag or a part of speech that we know."""
    return is_entity_tag(text) or coarse_tag(text) is not None


def entity_type(tag: str) -> str:
    """An IOB1, IOB2, BIOES or BILOU tag less its position."""
    if tag in ("B", "I", "E", "S"):
        return "ENTITY"
    match = _POSITIONED.fullmatch(tag)
    return match[1] if match else tag
