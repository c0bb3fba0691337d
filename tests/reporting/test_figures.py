import re
from dataclasses import replace
from functools import cache

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

from lightning_amnesic.reporting.canvas import NO_FONT, render
from lightning_amnesic.reporting.figures import comparison_charts, study_charts
from lightning_amnesic.stored.results import Confusion, Curve, LabelAccuracy
from tests.reporting import made_up


def panel(result, name):
    return study_charts(result)[name].draw().axes[0]


def lines(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def test_an_interval_is_drawn_even_to_one_side_of_its_estimate():
    effect = made_up.effect("vanilla", 0.281).model_copy(update={"accuracy_interval": (0.29, 0.3)})
    axes = panel(made_up.bare(effects={"vanilla": effect}), "conditions")
    np.testing.assert_allclose(lines(axes)["Amnesic"], [[28.1, 0]])
    np.testing.assert_allclose(axes.collections[0].get_segments(), [[[29, 0], [30, 0]]])


def test_curves_put_each_probe_before_the_round_it_drives():
    curve = Curve(directions=[0, 12, 24], accuracy=[0.9, 0.8, 0.7], probe=[0.6, 0.3], tokens=10)
    drawn = lines(panel(made_up.bare(curves={"amnesic": curve}), "curves"))
    np.testing.assert_allclose(drawn["Amnesic"], [[0, 90], [12, 80], [24, 70]])
    np.testing.assert_allclose(drawn["Probe"], [[0, 60], [12, 30]])
    np.testing.assert_allclose(drawn["Vanilla"][:, 1], 90)


def test_confusion_shows_shares_of_each_tag_before():
    confusion = Confusion(tags=["A", "B", "C"], counts=[[2, 6, 0], [0, 0, 0], [0, 0, 0]], tagged_by="a lexicon")
    axes = panel(made_up.bare(confusion=confusion), "confusion")
    assert [text.get_text() for text in axes.get_yticklabels()] == ["A  (8)"]
    assert [text.get_text() for text in axes.get_xticklabels()] == ["A", "B"]
    np.testing.assert_allclose(axes.collections[0].get_array(), [[25, 75]])


def test_no_confusion_is_drawn_where_nothing_changed():
    assert list(study_charts(made_up.bare(confusion=Confusion(tags=["A"], counts=[[0]], tagged_by="x")))) == [
        "conditions"
    ]


def test_too_many_labels_are_cut_to_the_commonest_and_the_caption_says_so():
    by_label = {f"t{i}": LabelAccuracy(tokens=i + 1, accuracy={"vanilla": 1, "amnesic": i / 100}) for i in range(70)}
    chart = study_charts(made_up.bare(by_label=by_label))["by_label"]
    assert "60 commonest of 70" in chart.caption
    assert [text.get_text().split()[0] for text in chart.draw().axes[0].get_yticklabels()] == [
        f"t{i}" for i in range(10, 70)
    ]


def test_layers_from_before_placebos_show_the_accuracy_lost_beside_random_directions():
    result = made_up.layers(3)
    drawn = lines(panel(result, "layers"))
    expected = [[i, 93 - 100 * part.conditions["amnesic"].accuracy] for i, part in enumerate(result.layers)]
    np.testing.assert_allclose(drawn["Erased"], expected)
    np.testing.assert_allclose(drawn["Random directions"][:, 1], 2.5)


def test_labels_are_drawn_with_the_largest_effect_first():
    axes = panel(made_up.labels(["NOUN", "VERB"]), "labels")
    assert [text.get_text() for text in axes.get_yticklabels()] == ["VERB", "NOUN"]
    np.testing.assert_allclose(lines(axes)["Erased"][:, 0], [6, 3])


@pytest.mark.parametrize("name", ["layers", "recovery"])
def test_a_comparison_has_a_panel_for_each_study(name):
    results = {key: made_up.layers(2, property=key) for key in ("c-pos", "ner", "dep")}
    titles = [axes.get_title() for axes in comparison_charts(results)[name].draw().axes]
    assert list(filter(None, titles)) == list(results)


def test_rendering_neither_heeds_nor_changes_the_users_style():
    chart = study_charts(made_up.bare())["conditions"]
    expected = render(chart, ["svg"])
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        before = matplotlib.rcParams.copy()
        assert render(chart, ["svg"]) == expected
        assert matplotlib.rcParams.copy() == before


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["by_label", "confusion"])
def test_two_long_labels_leave_room_for_the_axis_label(name):
    chart = study_charts(made_up.run(["W" * 200, "short"]))[name]
    draw = cache(chart.draw)  # To get at the figure that `render` styled and laid out.
    render(replace(chart, draw=draw), formats=[])
    axes = draw().axes[0]
    assert axes.yaxis.label.get_window_extent().height <= axes.get_window_extent().height


@pytest.mark.filterwarnings("error::UserWarning")
def test_other_scripts_are_text_in_an_svg_and_a_missing_font_is_noted_elsewhere():
    names = ["名词", "संज्ञा", "имя\U0010fffd"]
    chart, drawn = study_charts(made_up.run(names))["by_label"], []
    files = render(replace(chart, draw=lambda: drawn.append(chart.draw()) or drawn[-1]), ["svg", "png"])
    assert all(name in re.sub("<!--.*?-->", "", files["svg"].decode()) for name in names)
    in_png = " ".join(text.get_text() for text in drawn[1].findobj(Text))
    assert NO_FONT in in_png
    assert r"имя\U0010fffd" in in_png
