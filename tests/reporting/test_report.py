import re
import subprocess
import sys
import warnings
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import lightning_amnesic.reporting.notebook  # noqa: F401
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.reporting import canvas, notebook_html, tables, to_frame, write_comparison, write_report
from lightning_amnesic.reporting.figures import study_charts
from tests.reporting import made_up

ALWAYS = {"report.html", "table.md", "table.csv", "table.tex"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href", "srcset")]

    def handle_data(self, data):
        self.texts.append(data)


def read(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    result = made_up.run(made_up.AWKWARD, property="../<script>", demonstration=True)
    result.confusion.tagged_by = '"><script>'
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # A missing glyph or a collapsed layout is only a warning.
        return folder, write_report(result, folder)


def test_a_run_writes_its_figures_and_returns_the_png_files(written):
    folder, pngs = written
    assert list(pngs) == ["conditions", "curves", "by_label", "confusion"]
    assert files(folder) == {*ALWAYS, *(f"figures/{name}.{end}" for name in pngs for end in ("svg", "png"))}
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in pngs.values())


def test_the_finding_comes_first_and_the_settings_last(written):
    texts = Page(read(written[0])).texts
    order = ["Verdict: used", "Results", "Audit", "Round by round", "By label", "Examples", "Notes", "Settings"]
    assert sorted(order, key=texts.index) == order


def test_the_report_loads_nothing_from_outside(written):
    html = read(written[0])
    assert not re.search(r"https?:|url\(|@import", html)
    addresses = Page(html).addresses
    assert len(addresses) == 4
    for address in addresses:
        kind, content = address.split(",")
        assert kind == "data:image/svg+xml;base64"
        svg = ElementTree.fromstring(b64decode(content))
        links = [value for node in svg.iter() for name, value in node.attrib.items() if name.endswith("href")]
        assert all(link.startswith(("#", "data:")) for link in links)


def test_corpus_text_stays_text(written):
    page = Page(read(written[0]))
    assert "script" not in page.tags
    assert {*made_up.AWKWARD[:-1], r"\x1b[2J\n"} <= set(page.texts)


def test_a_demonstration_is_marked_on_the_page_and_on_each_figure(written):
    assert "do not cite" in read(written[0])
    assert all(b"Demonstration" in path.with_suffix(".svg").read_bytes() for path in written[1].values())


def test_with_no_formats_there_are_tables_alone(tmp_path):
    assert write_report(made_up.run(), tmp_path, formats=()) == {}
    assert files(tmp_path) == ALWAYS
    page = Page(read(tmp_path))
    assert {"64.90", "Accuracy by label", "After each INLP round"} <= set(page.texts)
    assert "img" not in page.tags


def test_missing_parts_leave_no_empty_section(tmp_path):
    assert write_report(made_up.bare(), tmp_path, formats=["pdf"]) == {}
    assert files(tmp_path) == {*ALWAYS, "figures/conditions.pdf"}
    assert re.findall("<h2>(.*)</h2>", read(tmp_path)) == ["Summary", "Results", "Audit", "Settings"]
    assert "No audit was run" in read(tmp_path)


@pytest.mark.parametrize(
    ("result", "names"), [(made_up.labels(made_up.AWKWARD), ["labels"]), (made_up.layers(1), ["layers", "recovery"])]
)
def test_labels_and_layers_studies(tmp_path, result, names):
    assert list(write_report(result, tmp_path)) == names
    assert len(Page(read(tmp_path)).addresses) == len(names)


def test_a_site_may_be_a_part_of_a_block():
    sites, result = [3, "3.attention.6", "3.mlp", "head"], made_up.layers(4)
    for finding, site in zip(result.layers, sites, strict=True):
        finding.layer = site
    names, study_tables = list(map(str, sites)), tables(result)
    assert [row["Layer"] for row in study_tables["layers"].records()] == names
    assert study_tables["recovery"].columns[1:] == names
    assert list(to_frame(result)["layer"].unique()) == sites
    for chart in study_charts(result).values():
        assert [text.get_text() for text in chart.draw().axes[0].get_xticklabels()] == names
    assert "is the MLP of block 3" in notebook_html(made_up.bare().model_copy(update={"layer": "3.mlp"}))


def test_an_unknown_format_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(AmnesicError, match="figure format 'jpg'"):
        write_report(made_up.bare(), tmp_path, formats=["svg", "jpg"])
    assert not files(tmp_path)


def test_a_comparison_of_mixed_studies(tmp_path, monkeypatch):
    # Embedding TrueType fonts takes half the time, and the test of a single PDF covers it.
    monkeypatch.setitem(canvas._STYLE, "pdf.fonttype", 3)
    results = {
        "<script>": made_up.run(),
        "b": made_up.run(eraser=("leace", None), curves={}),
        "c": made_up.bare(property="$\\frac{$"),
        "d": made_up.bare(property="dep"),
        "e": made_up.labels(["NOUN"]),
        "f": made_up.layers(2, demonstration=True),
    }
    write_comparison(results, tmp_path)
    names = ["erasers", "curves", "labels", "layers", "recovery"]
    figures = {f"figures/{name}.{end}" for name in names for end in ("svg", "png", "pdf")}
    assert files(tmp_path) == {*ALWAYS, "erasers.csv", "correlation.csv", *figures}
    page = Page(read(tmp_path))
    assert len(page.addresses) == len(names)
    assert {"<script>", "c-pos, LEACE", "Erasers compared", "Spearman's rho"} <= set(page.texts)
    assert "script" not in page.tags


@pytest.mark.parametrize("result", [made_up.run(property="<script>"), made_up.labels(made_up.AWKWARD)])
def test_the_notebook_view_is_a_fragment_with_scoped_styles(result):
    html = notebook_html(result)
    assert result._repr_html_() == html
    assert "93.00" in Page(html).texts
    assert not {"html", "body", "script", "img"} & set(Page(html).tags)
    rules = re.findall(r"([^{}]+)\{", html.split("<style>")[1].split("</style>")[0])
    assert {selector.split()[0] for rule in rules for selector in rule.split(",")} == {".amnesic"}


def test_importing_loads_no_heavy_library():
    code = "import sys, lightning_amnesic.reporting, lightning_amnesic.stats.thresholds; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "pytorch_lightning", "wandb", "matplotlib", "scipy"} & set(loaded)
