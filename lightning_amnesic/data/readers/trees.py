"""Bracketed trees in the Penn Treebank's form."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lightning_amnesic.data.limits import MAX_SENTENCE_WORDS, MAX_TREE_DEPTH
from lightning_amnesic.data.record import Column, Record, Unusable, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError

_TOKEN = re.compile(r"[()]|[^() \t\x1a]+")
_TREE_START = re.compile(r"\s*\((\(|\s*$|[A-Z]+\s*(\(|$))")
_LEAF = re.compile(r"\( *+[^\s()]++ ++[^\s()]++ *+\)")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", r"\/": "/", r"\*": "*"}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))
_ONTONOTES_MARKS = {"/.": ".", "/?": "?", "/-": "-"}
_OUTER_LABELS = ("ROOT", "TOP")
_PHRASE_LABELS = (*_OUTER_LABELS, "S", "SBAR", "NP", "VP", "PP", "ADJP", "ADVP")
_PHRASE_COLUMNS = ("phrase-start", "phrase-end")
# A word may hold spaces, as `26 000` does. Many more parts than that are words with no tags.
_MAX_WORD_PARTS = 8

_Error = Callable[[int, str], AmnesicError]


def plain_word(word: str) -> str:
    """Undo the treebanks' escapes, which no model saw in training."""
    return _ONTONOTES_MARKS.get(word) or _ESCAPE.sub(lambda match: _ESCAPES[match[0]], word)


@dataclass
class _Bracket:
    first_word: int
    atoms: list[str] = field(default_factory=list)
    has_children: bool = False


@dataclass
class _Tree:
    line: int
    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    starts: set[int] = field(default_factory=set)
    ends: set[int] = field(default_factory=set)


def read(file: TextFile, source: Source) -> Iterator[Record]:
    for tree in _trees(file.lines(), file.error):
        columns = phrase_columns(tree.tags, tree.starts, tree.ends)
        yield Record(tree.words, columns, file.place(tree.line), str(file.path), is_unparsed(tree.tags))


def begins_tree(lines: Sequence[str]) -> bool:
    """A first `(` is not enough, since it can be a word."""
    return lines[0].lstrip().startswith("(") and bool(_TREE_START.match(lines[0]) or any(map(_LEAF.search, lines)))


def parse_columns(text: str, tags: object, place: str) -> tuple[dict[str, Column | Unusable], bool]:
    """The columns that a tree in a table's cell gives, and whether the sentence has no parse."""
    if isinstance(tags, list) and is_unparsed(tags):
        return {"pos_tags": None}, True
    try:
        trees = list(_trees(enumerate(text.split("\n"), 1), lambda _, message: AmnesicError(message)))
    except AmnesicError as error:
        return dict.fromkeys(_PHRASE_COLUMNS, Unusable(f"comes from a faulty tree: {error}")), False
    if len(trees) > 1:
        return dict.fromkeys(_PHRASE_COLUMNS, Unusable("comes from several trees. Give one a sentence.")), False
    if not trees or is_unparsed(trees[0].tags):
        return {}, True
    columns = phrase_columns(trees[0].tags, trees[0].starts, trees[0].ends)
    return {name: columns[name] for name in (_PHRASE_COLUMNS if tags else columns)}, False


def _trees(lines: Iterable[tuple[int, str]], error: _Error) -> Iterator[_Tree]:
    """Parsed with a stack, since recursion would overflow on a deep tree before our own limit refused it."""
    stack: list[_Bracket] = []
    tree = _Tree(1)
    for number, line in lines:
        if not stack and is_comment(line):
            continue
        for token in _TOKEN.findall(line):
            if token == "(":
                if stack:
                    _check_nesting(error, number, stack, tree)
                    stack[-1].has_children = True
                else:
                    tree = _Tree(number)
                stack.append(_Bracket(len(tree.words)))
            elif not stack:
                problem = "unbalanced brackets: one ) too many" if token == ")" else f"{shown(token)} is in no tree"
                raise error(number, f"{problem}. Mend the brackets of the tree that begins at line {tree.line}.")
            elif token == ")":
                _close(error, number, stack.pop(), tree)
                if not stack and tree.words:
                    yield tree
            elif stack[-1].has_children or len(stack[-1].atoms) > _MAX_WORD_PARTS:
                raise error(number, f"the word {shown(token)} has no tag. Write it as (TAG word).")
            else:
                stack[-1].atoms.append(token)
    if stack:
        raise error(tree.line, f"unbalanced brackets: this tree is never closed. Add {len(stack)} missing ).")


def is_comment(line: str) -> bool:
    return line.lstrip(" \t").startswith(("#", "*x*", ";;"))


def is_unparsed(tags: Sequence[str]) -> bool:
    """OntoNotes tags the words of a sentence that was never parsed XX, and its predicates VERB."""
    return "XX" in tags and all(tag in ("XX", "VERB") for tag in tags)


def phrase_columns(tags: Sequence[str], starts: set[int], ends: set[int]) -> dict[str, Column]:
    """The tags, and for each word whether a phrase starts or ends at it."""
    if is_unparsed(tags):
        return dict.fromkeys(("xpos", *_PHRASE_COLUMNS))
    # The outer bracket is a phrase whether or not the file writes it.
    starts, ends = starts | {0}, ends | {len(tags) - 1}
    return {
        "xpos": tags,
        "phrase-start": ["yes" if index in starts else "no" for index in range(len(tags))],
        "phrase-end": ["yes" if index in ends else "no" for index in range(len(tags))],
    }


def _check_nesting(error: _Error, number: int, stack: list[_Bracket], tree: _Tree) -> None:
    if len(stack) >= MAX_TREE_DEPTH:
        raise error(tree.line, f"this tree is deeper than the limit of {MAX_TREE_DEPTH}. Check its brackets.")
    if len(stack[-1].atoms) > 1:
        raise error(
            number, f"a bracket opens after the word {shown(stack[-1].atoms[1])}. Write each word as (TAG word)."
        )


def _close(error: _Error, number: int, bracket: _Bracket, tree: _Tree) -> None:
    if bracket.has_children:
        # A missing ) here and a spare one later would otherwise join sentences unnoticed.
        if bracket.first_word and (not bracket.atoms or bracket.atoms[0] in _OUTER_LABELS):
            raise error(tree.line, "unbalanced brackets: the next tree begins inside this one. Add the missing ).")
        if len(tree.words) > bracket.first_word:
            tree.starts.add(bracket.first_word)
            tree.ends.add(len(tree.words) - 1)
    elif len(bracket.atoms) > 1:
        tag, *parts = bracket.atoms
        if len(parts) > 1 and tag.partition("-")[0] in _PHRASE_LABELS:
            raise error(number, f"the words of this {shown(tag)} have no tags. Write each as (TAG word).")
        if tag != "-NONE-":
            tree.words.append(plain_word(" ".join(parts)))
            tree.tags.append(tag)
        if len(tree.words) > MAX_SENTENCE_WORDS:
            raise error(tree.line, f"this tree is past the limit of {MAX_SENTENCE_WORDS:,} words. Split it.")
    elif bracket.atoms and bracket.atoms[0] not in _OUTER_LABELS:
        raise error(number, f"the bracket {shown(bracket.atoms[0])} holds no word. Write it as (TAG word).")
