"""Imports run one way, each kind of knowledge has one home, and the public names are all there."""

import ast
from graphlib import TopologicalSorter

import pytest

import lightning_amnesic
from lightning_amnesic.edits.fitters import FITTERS
from lightning_amnesic.tasks import TASKS
from lightning_amnesic.tasks.task import Task
from tests.support import ROOT

PACKAGE = ROOT / "lightning_amnesic"
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}
# Each package and top-level module may import only those on later lines.
LEVELS = [
    "__main__",
    "cli",
    "__init__",
    "studies",
    "lightning",
    "tasks reporting",
    "edits",
    "stats",
    "models",
    "data",
    "stored",
    "runtime corpora",
    "errors",
]
LEVEL = {name: i for i, line in enumerate(LEVELS) for name in line.split()}
# The libraries that a package does without.
NOT_NEEDED = {
    **dict.fromkeys(("tasks", "models", "stored"), frozenset({"pytorch_lightning", "wandb"})),
    "edits": {"pytorch_lightning", "wandb", "transformers", "logging", "tqdm"},
    **dict.fromkeys(("reporting", "stats", "data"), frozenset({"pytorch_lightning", "wandb", "torch", "transformers"})),
}


def home(module):
    return module.partition(".")[0]


def imports(module):
    """Every dotted name that a module imports, at its top or inside a function."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def own_imports(module):
    for name in imports(module):
        if name.startswith("lightning_amnesic."):
            name = name.removeprefix("lightning_amnesic.")
            yield name if name in TREES else name.rpartition(".")[0] or "__init__"


def test_every_package_and_top_level_module_has_a_level():
    assert {home(module) for module in TREES} == set(LEVEL)


@pytest.mark.parametrize("name", LEVEL)
def test_imports_run_one_way(name):
    modules = [module for module in TREES if home(module) == name]
    own = {home(other) for module in modules for other in own_imports(module)} - {name}
    assert {other for other in own if LEVEL[other] <= LEVEL[name]} == set()
    libraries = {home(other) for module in modules for other in imports(module)}
    assert libraries & {"lightning", *NOT_NEEDED.get(name, ())} == set()


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter({module: set(own_imports(module)) for module in TREES}).static_order())) == len(
        TREES
    )


def branches_on(tree, names):
    """The lines where a comparison or a `match` mentions one of `names`, as a string or an identifier."""
    for node in ast.walk(tree):
        is_test = isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", "")) in (
            "isinstance",
            "issubclass",
            "startswith",
            "endswith",
        )
        if is_test or isinstance(node, ast.Compare | ast.MatchValue):
            parts = [*ast.iter_child_nodes(node), *(part for part in ast.walk(node) if isinstance(part, ast.Constant))]
            if names & {getattr(part, field, None) for part in parts for field in ("value", "id", "attr")}:
                yield node.lineno


@pytest.mark.parametrize(
    ("names", "owner"),
    [
        (
            # Any code may have a variable called `options`.
            {"classification", "objective", *(name for x in TASKS for name in (x.name, x.__name__))} - {"options"},
            ("tasks",),
        ),
        # A classifier's config has a pooling called "mean".
        ({"loaded", *FITTERS, *(x.__name__ for x in FITTERS.values())}, ("edits.fitters", "models.loading.pretrained")),
    ],
    ids=["tasks", "methods"],
)
def test_only_their_owner_branches_on_them(names, owner):
    found = [f"{m}:{line}" for m, tree in TREES.items() if not m.startswith(owner) for line in branches_on(tree, names)]
    assert found == []
    assert list(branches_on(ast.parse(f"if x in ('a', {min(names)!r}): pass"), names)) == [1]


def test_other_libraries_private_names_are_used_in_one_package():
    def private(name):
        return name.startswith("_") and not name.startswith("__") and name not in ("_replace", "_asdict", "_exit")

    ours = {
        getattr(node, "name", None) or getattr(node, "attr", None) or getattr(node, "id", None)
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) or isinstance(getattr(node, "ctx", None), ast.Store)
    }
    for module, tree in TREES.items():
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)} - ours
        used |= {part for name in imports(module) for part in name.split(".")}
        assert module.startswith("runtime.private") or not list(filter(None, map(private, used))), module


def test_only_a_site_knows_how_the_head_is_spelt():
    compared = (
        (module, part)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        for side in node.comparators
        for part in getattr(side, "elts", [side])
    )
    assert {module for module, part in compared if getattr(part, "value", None) == "head"} == {"models.sites"}


def users_of(*names):
    """The modules that import one of `names`, or take it as an attribute."""
    used = {
        module: {*(part for name in imports(module) for part in name.split("."))}
        | {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        for module, tree in TREES.items()
    }
    return {module for module, found in used.items() if found & set(names)}


def test_collectives_edits_and_old_releases_each_have_one_home():
    assert users_of("all_reduce", "all_gather", "broadcast", "barrier") == {"runtime.ranks"}
    assert users_of("intercept") == {"models.engines.hooked", "edits.exporting"}
    assert {home(module) for module in users_of("migrations")} == {"stored"}


def test_a_task_has_few_methods():
    assert len([name for name in vars(Task) if not name.startswith("_") and callable(getattr(Task, name))]) <= 12


def test_every_public_name_is_importable_and_documented():
    manual = (ROOT / "docs" / "api.md").read_text()
    for name in lightning_amnesic.__all__:
        assert getattr(lightning_amnesic, name).__doc__
        assert f"`{name}" in manual
