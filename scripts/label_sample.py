"""Relabel the sample corpus in place from its `# text` lines.

Needs spaCy and its `en_core_web_md` model, which are not dependencies of the project.
Comment lines are kept and token lines are replaced, so a new sentence needs only its comments and a blank line.
"""

from pathlib import Path

import spacy
from spacy.language import Language
from spacy.tokens import Token

MODEL = "en_core_web_md"
SAMPLE = Path(__file__).resolve().parents[1] / "lightning_amnesic" / "corpora" / "sample"
TEXT = "# text = "


def token_line(token: Token) -> str:
    """The token's ten CoNLL-U columns."""
    head, relation = (0, "root") if token.head == token else (token.head.i + 1, token.dep_)
    features = "|".join(sorted(token.morph, key=str.lower)) or "_"
    misc = f"NER={token.ent_iob_}-{token.ent_type_}" if token.ent_type_ else "NER=O"
    if not token.whitespace_ and token.i + 1 < len(token.doc):
        misc += "|SpaceAfter=No"
    columns = (token.i + 1, token.text, token.lemma_, token.pos_, token.tag_, features, head, relation, "_", misc)
    return "\t".join(map(str, columns))


def relabel(nlp: Language, block: str) -> str:
    """One sentence's comments, followed by fresh token lines."""
    comments = [line for line in block.splitlines() if line.startswith("#")]
    texts = [line.removeprefix(TEXT) for line in comments if line.startswith(TEXT)]
    if len(texts) != 1 or texts[0].split() != texts[0].split(" "):
        raise ValueError(f"Expected one `# text` line, with single spaces between words:\n{block}")
    doc = nlp.make_doc(texts[0])
    # The file decides where sentences end, so the parser may not split this one.
    for token in doc:
        token.is_sent_start = token.i == 0
    doc = nlp(doc)
    if sum(token.head == token for token in doc) != 1:
        raise ValueError(f"The parser did not find a single root in: {texts[0]}")
    return "\n".join([*comments, *map(token_line, doc)]) + "\n\n"


def main() -> None:
    """Rewrite both splits."""
    nlp = spacy.load(MODEL)
    for path in (SAMPLE / "train.conllu", SAMPLE / "dev.conllu"):
        blocks = path.read_text(encoding="utf-8").strip().split("\n\n")
        path.write_text("".join(relabel(nlp, block) for block in blocks), encoding="utf-8", newline="\n")
        print(f"{path.name}: {len(blocks)} sentences, {MODEL} {nlp.meta['version']}, spaCy {spacy.__version__}")


if __name__ == "__main__":
    main()
