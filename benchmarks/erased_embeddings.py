"""What an exported embedding model keeps: `python -m benchmarks.erased_embeddings ERASED [--root FOLDER]`.

Each document of UD English EWT's training set is searched for by its first sentence. sentence-transformers scores that.
"""

import argparse
from itertools import groupby

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

from lightning_amnesic.data import Source, load_corpus
from lightning_amnesic.runtime.files import cache_folder

ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("erased")
    parser.add_argument("--root")
    given = parser.parse_args()
    source = Source(corpus="ud-english-ewt", root=given.root, group="document")
    sentences = load_corpus(source, seed=0, cache_dir=cache_folder(None)).train
    texts = {str(name): [x.written()[0].text for x in own] for name, own in groupby(sentences, lambda x: x.group)}
    queries = {name: own[0] for name, own in texts.items() if own[1:]}
    documents = {name: " ".join(texts[name][1:]) for name in queries}
    evaluator = InformationRetrievalEvaluator(queries, documents, {name: {name} for name in queries})
    for name in (ORIGINAL, given.erased):
        scores = evaluator(SentenceTransformer(name))
        print(f"{name}: {len(queries)} queries, nDCG {scores['cosine_ndcg@10']:.3f}, MRR {scores['cosine_mrr@10']:.3f}")


if __name__ == "__main__":
    main()
