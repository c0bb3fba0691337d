"""The package as users install it: outside the checkout, with its configs, templates and sample."""

import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, finish, flags, results, start


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.large)])
def test_an_installed_copy_runs_the_demo(tmp_path, source):
    def run(*command):
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists() and shutil.which("git"):
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        package,
    )
    assert not (site / "callbacks").exists()
    command = [sys.executable, site / "bin" / "amnesic"]
    assert str(site) in finish(start(["--help"], command, tmp_path, PYTHONPATH=site))
    sizes = flags({"data.max_train_tokens": 3000, "data.max_eval_tokens": 800, "figures": []}) * (source == "wheel")
    printed = finish(start(["run", "--config", "demo", "--out", "out", *sizes], command, tmp_path, PYTHONPATH=site))
    assert "Verdict: used" in printed
    assert results(tmp_path / "out")["masked"]
    assert "placebo" in (tmp_path / "out" / "report.html").read_text()


def test_train_py_is_the_same_command():
    assert "usage: amnesic COMMAND" in finish(start(["--help"], [sys.executable, ROOT / "train.py"]))
