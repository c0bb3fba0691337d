"""`counterfactual` and `patch` in a choice, beside plain transformers with plain hooks, on every engine."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import lightning_amnesic
from lightning_amnesic import AmnesicError
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.sites import HEAD, Site
from tests import tiny
from tests.support import SHARED, large_but

# In both tokenizers, the first two cues have equally many pieces, and the last two do not.
SAME, UNLIKE = ("a", "the"), ("the", "xylophones")
ENGINES = {"gpt2": "CausalEngine", "llama": "CausalEngine", "opt": None, "bert": "BidirectionalEngine", "electra": None}
CHOICE = {"property": "kind", "pair": "id", "score_at": "verb", "foil": "wrong", "recovery": False, **tiny.QUICK}


@pytest.fixture(scope="module")
def models(small_bert):
    @cache
    def load(kind):
        if kind not in ("bert", "electra"):
            narrow = {"ffn_dim": 24, "word_embed_proj_dim": 16, "init_std": 0.3} if kind == "opt" else {}
            return tiny.model(kind, **narrow), tiny.tokenizer()
        reader = transformers.AutoTokenizer.from_pretrained(small_bert)
        if kind == "bert":
            return transformers.AutoModelForMaskedLM.from_pretrained(small_bert), reader
        return tiny.model(kind, "MaskedLM", vocab_size=len(reader), embedding_size=16), reader

    return load


def items(cues, count=12):
    frames = list(product(["So", "And then"], ["in", "on", "of"], ["it", "that", "a lot"]))[:count]
    rows = [
        (f"{start} {cue} {link} {end} {right} in", kind, str(i), len(start.split()), wrong)
        for i, (start, link, end) in enumerate(frames)
        for cue, kind, right, wrong in zip(cues, "xy", ("is", "was"), ("was", "is"), strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["text", "kind", "id", "cue", "wrong"])
    return frame.assign(verb=frame.text.str.split().str.len() - 2)


class Plain:
    def __init__(self, model, reader):
        self.model, self.reader, self.masked = model, reader, reader.mask_token_id is not None
        self.blocks = next(x for x in model.modules() if isinstance(x, torch.nn.ModuleList))

    def pieces(self, words, space=""):
        return self.reader(space + " ".join(words), add_special_tokens=False).input_ids

    def encoded(self, row):
        """The input, and the places of the cue and of the prediction."""
        words, reader = row.text.split(), self.reader
        start, stop, verb = (1 + len(self.pieces(words[:end])) for end in (row.cue, row.cue + 1, row.verb))
        ids = [reader.cls_token_id if self.masked else reader.bos_token_id, *self.pieces(words[: row.verb])]
        ids += [reader.mask_token_id, *self.pieces(words[-1:]), reader.sep_token_id] if self.masked else []
        verb -= not self.masked
        return ids, {"cue": slice(start, stop), "scored": slice(verb, verb + 1)}

    @torch.no_grad()
    def run(self, ids, layer, new=None):
        """The logits, and the states at a layer, where `new` ones are put in if there are any."""
        seen = []

        def change(states):
            seen.append(states[0])
            return states if new is None else new[None]

        if layer:
            hook = self.blocks[layer - 1].register_forward_hook(lambda _, __, out: change(out))
        else:
            hook = self.blocks[0].register_forward_pre_hook(lambda _, args: (change(args[0]), *args[1:]))
        with hook:
            return self.model(torch.tensor([ids])).logits[0], seen[0]

    def margins(self, row, other, layer, position):
        """Of the row's own answer: unedited, on the other text, and with a patch from there."""
        (right,), (wrong,) = (self.pieces([word], " ") for word in (row.text.split()[row.verb], row.wrong))
        (ours, here), (theirs, there) = self.encoded(row), self.encoded(other)
        (before, own), (changed, new) = self.run(ours, layer), self.run(theirs, layer)
        span = here[position]
        spliced = torch.cat([own[: span.start], new[there[position]], own[span.stop :]])
        patched, _ = self.run([5] * len(spliced), layer, spliced)
        place = here["scored"].start
        outputs = before[place], changed[there["scored"].start], patched[place + len(spliced) - len(own)]
        return [float(each[right] - each[wrong]) for each in outputs]


def margins(finding, *names):
    return [finding.conditions[name].margin for name in names]


@pytest.mark.parametrize("cues", [SAME, UNLIKE], ids=["equal lengths", "unequal lengths"])
@pytest.mark.parametrize("kind", large_but(ENGINES, "gpt2", "opt", "bert"))
def test_a_maps_patches_are_those_of_plain_hooks(models, kind, cues):
    (model, reader), rows = models(kind), items(cues)
    plain, flags = Plain(model, reader), {"layers": [0, 1], "positions": ["cue", "scored"]}
    assert (len(plain.pieces(cues[:1], " ")) == len(plain.pieces(cues[1:], " "))) == (cues == SAME)
    result = lightning_amnesic.layers(model, rows, rows, tokenizer=reader, **CHOICE, **flags)
    listed = list(rows.itertuples())
    for finding in result.layers:
        expected = [plain.margins(row, listed[i ^ 1], finding.layer, finding.edit_at) for i, row in enumerate(listed)]
        found = margins(finding, "vanilla", "counterfactual", "patch")
        assert found == pytest.approx(np.mean(expected, 0), abs=1e-4)
        assert (finding.borrowed, finding.movement) == (None, None)
    assert len({round(each.conditions["patch"].margin, 4) for each in result.layers}) == 4
    assert [note.count for note in result.notes if note.code == "patch-spliced"] == [24] * (cues == UNLIKE)


@pytest.mark.parametrize("kind", large_but(ENGINES, "gpt2", "opt", "bert"))
def test_patching_every_position_is_the_counterfactual_and_a_text_with_itself_is_nothing(models, kind):
    (model, reader), rows = models(kind), items(SAME)
    flags = {**CHOICE, "tokenizer": reader, "layers": [0, 1, 2], "positions": ["all"]}
    for finding in lightning_amnesic.layers(model, rows, rows, **flags).layers:
        vanilla, changed, patched = margins(finding, "vanilla", "counterfactual", "patch")
        assert patched == pytest.approx(changed, abs=1e-5)
        assert abs(changed - vanilla) > 1e-3
        assert finding.conditions["patch"].kl == pytest.approx(finding.conditions["counterfactual"].kl, abs=1e-5)
    flags |= {"pair": None, "counterfactual": lambda record: record.text, "layers": [1], "positions": ["cue", "all"]}
    for finding in lightning_amnesic.layers(model, rows, rows, **flags).layers:
        for name in ("counterfactual", "patch", "swap"):
            assert margins(finding, name) == pytest.approx(margins(finding, "vanilla"), abs=1e-5)
            assert (finding.conditions[name].changed, finding.conditions[name].kl) == (0, pytest.approx(0, abs=1e-6))
        assert finding.shares is None


@pytest.mark.parametrize(("kind", "engine"), ENGINES.items())
def test_those_models_cover_every_engine(models, kind, engine, tmp_path):
    assert getattr(Backbone(tiny.saved(tmp_path, *models(kind))).load()._end_to_end, "__name__", None) == engine


def test_a_patch_at_the_head_is_the_counterfactual_and_answers_of_several_pieces_are_scored(models):
    (model, reader), rows = models("gpt2"), items(UNLIKE).replace({"wrong": {"was": "quizzes", "is": "jinxes"}})
    flags = {name: value for name, value in CHOICE.items() if name != "recovery"} | {"tokenizer": reader}
    result = lightning_amnesic.run(model, rows, rows, edit_at="scored", **flags)
    swapped = rows.copy()
    swapped["text"] = [
        x.text.replace(*(f" {cue} " for cue in UNLIKE[:: 1 - 2 * (x.kind == "y")]), 1) for x in rows.itertuples()
    ]
    plain = lightning_amnesic.run(model, swapped, swapped, edit_at="scored", **flags | {"pair": None})
    assert margins(result, "counterfactual", "patch") == pytest.approx(margins(plain, "vanilla") * 2, abs=1e-4)
    assert result.conditions["counterfactual"].perplexity == pytest.approx(plain.conditions["vanilla"].perplexity, 1e-4)


def test_a_foil_for_the_whole_text_gives_the_same_patch_or_is_refused(models):
    rows = items(UNLIKE)
    rows["text"] = rows.text.str.removesuffix(" in")
    whole = rows.assign(wrong=rows.text.str.rpartition(" ")[0] + " " + rows.wrong)
    flags = {**CHOICE, "layers": [1], "positions": ["cue"]}

    def ask(kind, frame, score_at):
        model, reader = models(kind)
        return lightning_amnesic.layers(model, frame, frame, tokenizer=reader, **flags | {"score_at": score_at}).layers[
            0
        ]

    names = "vanilla", "counterfactual", "patch"
    assert margins(ask("gpt2", whole, "all"), *names) == pytest.approx(
        margins(ask("gpt2", rows, "verb"), *names), abs=1e-4
    )
    with pytest.raises(
        AmnesicError, match=r"Most counterfactuals cannot be compared .* names words which stay the same"
    ):
        ask("bert", whole, "all")


def test_a_cue_with_no_one_counterpart_is_counted_and_left_out_of_every_condition(models):
    (model, reader), rows = models("gpt2"), items(SAME).drop(columns="id")
    rows["new"] = list(rows.text[rows.index ^ 1])
    flags = {**CHOICE, "tokenizer": reader, "pair": None, "counterfactual": "new", "layers": [1], "positions": ["cue"]}
    rows.loc[0, "new"] = "So the great many by it is in"
    result, without = (lightning_amnesic.layers(model, rows, dev, **flags) for dev in (rows, rows[1:]))
    (note,) = (each for each in result.notes if each.code == "counterfactuals-left-out")
    assert "1 of 24 counterfactuals were left out, since the edited words have no counterpart" in note.message
    names = "vanilla", "counterfactual", "patch", "swap"
    assert margins(result.layers[0], *names) == pytest.approx(margins(without.layers[0], *names), abs=1e-5)


def test_a_map_without_counterfactuals_is_fitted_at_each_position_with_the_items_label(models):
    (model, reader), rows = models("gpt2"), items(SAME, 18)
    flags = {**CHOICE, "tokenizer": reader, "layers": [2], "positions": ["scored"]}
    unpaired = lightning_amnesic.layers(model, rows, rows, **flags | {"pair": None, "group": "id"}).layers[0]
    paired = lightning_amnesic.layers(model, rows, rows, **flags).layers[0]
    assert "patch" not in unpaired.conditions
    assert margins(unpaired, "swap", "amnesic") == pytest.approx(margins(paired, "swap", "amnesic"), abs=1e-4)
    borrowed = lightning_amnesic.layers(model, rows.drop(columns=["verb", "wrong"]), rows, **flags)
    assert (borrowed.layers[0].borrowed, "borrowed-direction" in [x.code for x in borrowed.notes]) == (True, True)


def test_passes_that_begin_alike_compute_that_beginning_once(models, tmp_path):
    backbone = Backbone(tiny.saved(tmp_path, *models("llama"))).load()
    texts = [[0, 5, 6, 7, 8], [0, 5, 6, 9], [0, 5, 6, 7, 8], [0, 9], [0, 5, 6, 7]]
    passes, sites, computed = [Pass.whole(np.array(ids)) for ids in texts], [Site(1), HEAD], []
    with torch.no_grad():
        alone = [backbone.run(Passes.of([one]), sites) for one in passes]
        with backbone.model.get_input_embeddings().register_forward_pre_hook(
            lambda _, x: computed.append(x[0].numel())
        ):
            together = backbone.run(Passes.of(passes), sites)
    assert computed == [7]
    for site in sites:
        torch.testing.assert_close(together[site], torch.cat([each[site] for each in alone]), atol=1e-5, rtol=1e-4)


@pytest.mark.large
@pytest.mark.parametrize(
    ("model", "layers"), [("EleutherAI/pythia-70m", None), ("google-bert/bert-base-uncased", [2, 8, 11])]
)
def test_on_minimal_pairs_the_swap_follows_the_patch_at_both_positions(model, layers):
    from benchmarks.counterfactuals.minimal_pairs import cells

    found = cells(model, layers)
    assert (found.patch - found.plain).abs().max() < 1e-3
    assert all(own.swap.corr(own.patch) > 0.95 for _, own in found.groupby("position"))


@pytest.mark.large
@pytest.mark.skipif(not SHARED.exists(), reason="CEBaB is not beside the checkout")
@pytest.mark.parametrize("aspect", ["food", "service", "ambiance", "noise"])
def test_cebab(aspect):
    from benchmarks.counterfactuals import cebab

    result, truth = cebab.study(SHARED / "cebab", aspect, "head"), cebab.truth(SHARED / "cebab", aspect)
    changed, patch, swap = (result.conditions[name] for name in ("counterfactual", "patch", "swap"))
    assert (changed.log_odds, patch.log_odds) == pytest.approx((truth, truth), abs=0.01)
    assert abs(swap.log_odds - truth) < max(0.2 * truth, changed.log_odds_interval[1] - truth)
    assert result.verdict.outcome == "used"
