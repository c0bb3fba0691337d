import datasets
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from lightning_amnesic.data import Source, load_corpus
from lightning_amnesic.errors import AmnesicError

FEATURES = Features(
    tokens=List(Value("string")),
    ner_tags=List(ClassLabel(names=["O", "B-PER", "I-PER"])),
    mood=ClassLabel(names=["bad", "good"]),
    stars=Value("int64"),
    genre=Value("string"),
)
ROWS = {
    "tokens": [["Ada", "Byron", "007"], ["NA", "left"], ["Go"]],
    "ner_tags": [[1, 2, 0], [0, -1], [0]],
    "mood": [1, 0, -1],
    "stars": [5, 1, None],
    "genre": ["bio", "news", ""],
}
LABELS = {
    "ner": [["PER", "PER", "O"], ["O", None], ["O"]],
    "mood": ["good", "bad", None],
    "stars": ["5", "1", None],
    "genre": ["bio", "news", None],
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def dataset():
    return Dataset.from_dict(ROWS, features=FEATURES)


@pytest.fixture
def load_named(tmp_path):
    return lambda name, **flags: load_corpus(Source(dataset=str(name), **flags), seed=0, cache_dir=tmp_path / "cache")


@pytest.mark.parametrize(("save", "name"), [(Dataset.save_to_disk, "data"), (Dataset.to_parquet, "a.parquet")])
def test_string_integer_and_class_label_columns(save, name, dataset, load, labels, tmp_path):
    path = tmp_path / name
    save(dataset, str(path))
    assert {column: labels(path, column) for column in LABELS} == LABELS
    first = load(path, "mood", target="ner_tags").train[0]
    assert (first.words, first.targets) == (["Ada", "Byron", "007"], ["B-PER", "I-PER", "O"])


def test_splits(dataset, load_named, load, tmp_path):
    path = tmp_path / "saved"
    DatasetDict(train=dataset, dev=dataset.select([0]), test=dataset.select([0, 1])).save_to_disk(str(path))
    assert len(load_named(path, property="ner").dev) == len(load(path, "ner").dev) == 1
    chosen = load_named(path, property="ner", train_split="test", dev_split="train")
    assert (chosen.name, len(chosen.train), len(chosen.dev)) == ("saved", 2, 3)
    with pytest.raises(AmnesicError, match="Did you mean 'test'"):
        load_named(path, property="ner", dev_split="tests")
    with pytest.raises(AmnesicError, match="has no splits"):
        load_named(path / "train", property="ner", dev_split="test")


def test_a_folder_laid_out_as_on_the_hub(dataset, load_named, tmp_path):
    (tmp_path / "repo" / "data").mkdir(parents=True)
    dataset.to_parquet(tmp_path / "repo" / "data" / "train-00000-of-00001.parquet")
    dataset.select([0]).to_parquet(tmp_path / "repo" / "data" / "validation-00000-of-00001.parquet")
    corpus = load_named(tmp_path / "repo", property="ner")
    assert ([s.labels for s in corpus.train], len(corpus.dev)) == (LABELS["ner"], 1)


def test_a_hub_name_with_its_config_and_revision(dataset, load_named, monkeypatch):
    def load_dataset(name, config, *, revision, cache_dir):
        if revision != "refs/convert/parquet":
            raise RuntimeError("Dataset scripts are no longer supported,\nbut found set.py")
        assert (name, config) == ("someone/set", "en")
        return DatasetDict(train=dataset, validation=dataset)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    corpus = load_named("someone/set", property="ner", dataset_config="en", dataset_revision="refs/convert/parquet")
    assert (corpus.name, len(corpus.dev)) == ("someone/set", 3)
    with pytest.raises(AmnesicError, match=r"supported, but found.*--data.dataset_revision refs/convert/parquet"):
        load_named("someone/set")


def test_ontonotes_documents(load, labels, notes, tmp_path):
    sentence = {
        "words": List(Value("string")),
        "pos_tags": List(ClassLabel(names=["XX", "NNP", "VBD", "."])),
        "parse_tree": Value("string"),
        "named_entities": List(ClassLabel(names=["O", "B-PERSON"])),
    }
    tree = "(TOP(S(NP(NNP Ada) )(VP(VBD left) )(. /.) ))"
    parsed = {"words": ["Ada", "left", "/."], "pos_tags": [1, 2, 3], "parse_tree": tree, "named_entities": [1, 0, 0]}
    unparsed = {"words": ["Hm"], "pos_tags": [0], "parse_tree": None, "named_entities": [0]}
    features = Features(document_id=Value("string"), sentences=List(sentence))
    path = tmp_path / "a.parquet"
    Dataset.from_list([{"document_id": "a", "sentences": [parsed, unparsed]}], features=features).to_parquet(path)
    assert [s.words for s in load(path, "ner").train] == [["Ada", "left", "."], ["Hm"]]
    assert labels(path, "ner") == [["PERSON", "O", "O"], ["O"]]
    assert labels(path, "c-pos") == [["NOUN", "VERB", "PUNCT"], [None]]
    assert labels(path, "phrase-start") == [["yes", "yes", "no"]]
    assert "no-parse" in notes(path, "phrase-start")


def test_faults(dataset, write, refusal, tmp_path):
    assert "not a readable Parquet file" in refusal(write("cut.parquet", b"PAR1 and no more"))
    assert "damaged data set" in refusal(write("saved/dataset_dict.json", "{").parent)
    Dataset.from_dict({"tokens": [["a"], ["b", "c"]], "y": [[0], [1]]}).to_parquet(tmp_path / "a.parquet")
    assert "a.parquet, row 2: 2 words but 1 labels" in refusal(tmp_path / "a.parquet", "y")


def test_parquet_under_another_name_needs_the_flag(dataset, labels, refusal, tmp_path):
    dataset.to_parquet(path := tmp_path / "data")
    assert "Parquet, set --data.format" in refusal(path, "mood")
    assert labels(path, "mood", format="parquet") == LABELS["mood"]
