import gc
import os
from collections import Counter
from functools import cache
from types import SimpleNamespace

os.environ["USE_HUB_KERNELS"] = "0"  # some architectures would fetch code
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", TOKENIZERS_PARALLELISM="false")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection():
    from lightning_amnesic.models.loading.files import reading

    with reading("", "weights"):  # or it would ask the hub for a kernel
        import bitsandbytes  # noqa: F401


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all that the imports made
    gc.set_threshold(50_000)  # reading a corpus makes many small lists, and no cycles


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    for name in ("AMNESIC_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))


@pytest.fixture(scope="session", autouse=True)
def _built_in_corpora_are_read_once():
    """Hundreds of studies ask for the sample, and reading it is a third of each. Any other data is read every time."""
    from lightning_amnesic.data.catalog import BUILT_IN
    from lightning_amnesic.lightning import datamodule

    load, corpora = datamodule.load_corpus, {}

    def load_once(source, *, cache_dir, **asked):
        if source.train or source.dataset or "." in source.property or {source.corpus, source.dev} - {*BUILT_IN, None}:
            return load(source, cache_dir=cache_dir, **asked)
        if (key := repr((source, asked | {"study": "study" in asked and asked["study"]()}))) not in corpora:
            corpora[key] = load(source, cache_dir=cache_dir, **asked)
        return corpora[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datamodule, "load_corpus", load_once)
        yield


@pytest.fixture(autouse=True)
def _no_seed_left_over():
    yield
    os.environ.pop("PL_GLOBAL_SEED", None)


@pytest.fixture(scope="session")
def small_bert(tmp_path_factory):
    """The pretrained two-layer BERT with its vocabulary cut to a twentieth, which makes its decoder quick."""
    import torch
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    from tests.support import SAMPLE, TINY_BERT

    tokenizer, model = AutoTokenizer.from_pretrained(TINY_BERT), AutoModelForMaskedLM.from_pretrained(TINY_BERT)
    lines = [line[9:] for path in sorted(SAMPLE.glob("*.conllu")) for line in path.open() if line.startswith("# text")]
    common = Counter(piece for ids in tokenizer(lines)["input_ids"] for piece in ids).most_common(1400)
    letters = [i for piece, i in tokenizer.get_vocab().items() if piece.isascii() and len(piece.lstrip("#")) == 1]
    kept = sorted({*tokenizer.all_special_ids, *letters, *(piece for piece, _ in common)})
    state = {name: w[kept] if len(w) == len(tokenizer) else w for name, w in model.state_dict().items()}
    model.config.vocab_size = len(kept)
    with torch.random.fork_rng():
        small = type(model)(model.config)
    small.load_state_dict(state)
    folder = tmp_path_factory.mktemp("small-bert")
    small.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(kept)) + "\n")
    return str(folder)


@pytest.fixture(scope="session")
def quick(small_bert):
    """Settings under which any command takes about a second."""
    return {
        "model.backbone": small_bert,
        "data.masked": False,
        "data.max_train_tokens": 3000,
        "data.max_eval_tokens": 1000,
        "trainer.accelerator": "cpu",
        "trainer.max_epochs": 2,
        "trainer.logger": False,
        "trainer.enable_progress_bar": False,
    }


@pytest.fixture
def amnesic(quick, capsys, tmp_path, monkeypatch):
    """Runs the real entry point in this process, in an empty folder, and checks its exit code."""
    from lightning_amnesic.__main__ import main
    from tests.support import flags

    monkeypatch.chdir(tmp_path)

    def call(command, settings=None, *arguments, code=0):
        base = {} if command in ("report", "inspect", "cache", "export", "check") else dict(quick)
        if command in ("run", "labels", "layers"):
            base |= {"figures": [], "max_control_seeds": 4}
        capsys.readouterr()
        returned = main([command, *arguments, *flags({**base, **(settings or {})})])
        out, err = capsys.readouterr()
        assert returned == code, err
        return SimpleNamespace(out=out, err=err, error=err.strip().rpartition("\n")[2])

    return call


@pytest.fixture
def bound(small_bert):
    """Makes a module and its data, ready to encode."""
    from lightning_amnesic import AmnesicDataModule, AmnesicModule
    from lightning_amnesic.runtime.ranks import Ranks

    def make(backbone=small_bert, model=None, corpus=None, **data):
        module = AmnesicModule(backbone, **(model or {}))
        sizes = {"masked": False, "max_train_tokens": 3000, "max_eval_tokens": 1000, **data}
        data = AmnesicDataModule(**sizes) if corpus is None else AmnesicDataModule.from_corpus(corpus, **sizes)
        data.bind(module.backbone, module.site, Ranks())
        return module, data

    return make


@pytest.fixture
def study_data(bound):
    """Makes the data as a study's steps see it."""
    return lambda *arguments, **settings: bound(*arguments, **settings)[1].bound


@pytest.fixture(scope="session")
def averager(tmp_path_factory):
    from tests.averager import plant

    return cache(lambda cue, outputs=2: plant(tmp_path_factory.mktemp("averager"), cue, outputs))
