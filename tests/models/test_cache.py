import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from lightning_amnesic.models.cache import encode
from lightning_amnesic.models.sites import HEAD, Site


def test_properties_of_one_corpus_share_an_encoding(study_data, tmp_path):
    encoded = []
    for name in ("c-pos", "dep", "f-pos"):
        data = study_data(property=name, cache_dir=str(tmp_path))
        data.encode([HEAD])
        encoded.append(data.cache.encoded)
    assert encoded[0] > 0
    assert encoded[1:] == [0, 0]


def test_whatever_decides_the_vectors_changes_the_key(study_data, small_bert, tmp_path):
    model = AutoModelForMaskedLM.from_pretrained(small_bert)
    for folder in ("copy", "changed"):
        model.save_pretrained(tmp_path / folder)
        AutoTokenizer.from_pretrained(small_bert).save_pretrained(tmp_path / folder)
        model.bert.encoder.layer[0].output.dense.bias.data[0] += 0.01

    def key(site=HEAD, **settings):
        data = study_data(**settings)
        return data.cache.path(data.sample(site).train.parts[0].shard, site)

    changes = [{"site": Site(1)}, {"masked": True}, {"seed": 1}, {"model": {"precision": "bfloat16"}}]
    keys = [key(), key(backbone=str(tmp_path / "changed")), *(key(**change) for change in changes)]
    assert len(set(keys)) == len(keys)
    assert key(batch_size=64) == key(max_train_tokens=5000) == key(backbone=str(tmp_path / "copy")) == keys[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:],
        lambda b: b"x" * len(b),
    ],
    ids=["empty", "cut", "one bit", "overwritten"],
)
def test_a_damaged_shard_is_rebuilt(study_data, tmp_path, damage):
    data = study_data(cache_dir=str(tmp_path))
    shard = data.sample(HEAD).dev.parts[0].shard
    whole, path = data.cache.get(shard, HEAD).clone(), data.cache.path(shard, HEAD)
    path.write_bytes(damage(path.read_bytes()))
    assert torch.equal(data.cache.get(shard, HEAD), whole)
    assert (data.cache.rebuilt, data.cache.encoded) == (1, 2)


@pytest.mark.parametrize("masked", [False, True])
def test_batch_size_changes_no_vector(study_data, masked):
    data = study_data(masked=masked)
    shard = data.sample(HEAD).dev.parts[0].shard
    few, many = (encode(data.backbone, [shard], [Site(1), HEAD], size) for size in (50, 100_000))
    torch.testing.assert_close(few, many, atol=2e-4, rtol=1e-4)


def test_shards_that_share_batches_get_their_own_vectors_and_the_same_bits_after_a_kill(
    study_data, tmp_path, monkeypatch
):
    alone, together = (study_data(cache_dir=str(tmp_path / name)) for name in ("alone", "together"))
    shards = [part.shard for part in alone.drawn.train.parts]
    expected = [alone.cache.get(shard, Site(1)) for shard in shards]
    monkeypatch.setattr(together.backbone, "at_once", lambda _: 10**6)
    together.encode([Site(1), HEAD])
    found = [together.cache.get(shard, Site(1)) for shard in shards]
    assert len(together.loads(together.drawn.splits)) == 1 < len(shards)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)
    together.cache.path(shards[1], Site(1)).unlink()
    together.encode([Site(1), HEAD])
    assert torch.equal(together.cache.get(shards[1], Site(1)), found[1])


def test_the_cache_command_shows_and_clears_vectors_only(amnesic, study_data, tmp_path):
    study_data(cache_dir=str(tmp_path)).encode([Site(0)])
    (tmp_path / "notes.txt").write_text("mine")
    assert "in float32" in amnesic("cache", {"data.cache_dir": tmp_path}).out
    assert "in float32" not in amnesic("cache", {"data.cache_dir": tmp_path}, "clear").out
    assert not list(tmp_path.rglob("*.safetensors"))
    assert (tmp_path / "notes.txt").read_text() == "mine"
