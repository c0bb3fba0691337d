"""Imports run one way, and the public names are all there."""

import ast

import pytest

import lightning_amnesic
from tests.support import ROOT

CHAIN = ["studies", "callbacks", "modules", "encoding", "corpora"]
SHARED = {"errors", "files", "results", "ranks", "kernels", "private", "progress", "nested"}
ALLOWED = {name: {*CHAIN[i:], *SHARED} for i, name in enumerate(CHAIN)}
ALLOWED["erasure"] = {"erasure", "errors", "files", "results", "ranks", "kernels", "private"}
ALLOWED["reporting"] = {"reporting", "errors", "files", "results"}
for name in ("studies", "callbacks", "modules"):
    ALLOWED[name] |= {"erasure"} if name == "modules" else {"erasure", "reporting"}
FORBIDDEN = {
    "erasure": {"pytorch_lightning", "wandb", "transformers", "logging", "tqdm"},
    "reporting": {"pytorch_lightning", "wandb", "torch"},
    "corpora": {"pytorch_lightning", "torch", "transformers"},
    "encoding": {"pytorch_lightning", "wandb"},
}


@pytest.mark.parametrize("package", ALLOWED)
def test_imports_run_one_way(package):
    imported = set()
    for path in (ROOT / "lightning_amnesic" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {tuple(f"{prefix}{alias.name}".split(".")) for alias in node.names}
    assert {name[1] for name in imported if name[0] == "lightning_amnesic"} <= ALLOWED[package]
    assert not {name[0] for name in imported} & {"lightning", *FORBIDDEN.get(package, ())}


def test_every_public_name_is_importable_and_documented():
    manual = (ROOT / "docs" / "api.md").read_text()
    for name in lightning_amnesic.__all__:
        assert getattr(lightning_amnesic, name).__doc__
        assert f"`{name}" in manual
