"""The named corpora: where each is published, and which of its files are train and dev."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lightning_amnesic import corpora
from lightning_amnesic.data.download import Checksum, Repository
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.stored.results import Note

SAMPLE = "sample"
AGREEMENT, SAMPLE_AGREEMENT, SAMPLE_GENDER = "agreement", "sample-agreement", "sample-gender"
SAMPLE_PAIRS, SAMPLE_OBJECTS = "sample-pairs", "sample-indirect-objects"
SAMPLE_MOODS, SAMPLE_PROFILES = "sample-moods", "sample-profiles"
BUILT_IN = (SAMPLE, SAMPLE_AGREEMENT, SAMPLE_PAIRS, SAMPLE_GENDER, SAMPLE_OBJECTS, SAMPLE_MOODS, SAMPLE_PROFILES)
BLIMP = "blimp/"


@dataclass(frozen=True)
class Files:
    train: Sequence[Path]
    dev: Sequence[Path]
    notes: Sequence[Note] = ()


@dataclass
class _Folder:
    """A corpus's folder: the user's own if `local`, else one in the cache that is filled on demand."""

    repository: Repository
    path: Path
    local: bool
    differing: list[str] = field(default_factory=list)

    def files(self, names: Sequence[str], checksum: Checksum) -> list[Path]:
        """The paths of these files. Local ones with another checksum are added to `differing`."""
        paths = [self.path / name for name in names]
        if not self.local:
            self.repository.fetch(names, checksum, self.path)
            return paths
        # A file that was saved by itself has none of the repository's folders above it.
        if len(paths) == 1 and not paths[0].is_file() and (self.path / paths[0].name).is_file():
            paths = [self.path / paths[0].name]
        for path in paths:
            require(
                path.is_file(),
                f"{path} is missing. Point --data.root at a clone of github.com/{self.repository.name}, "
                "or leave it out to download the corpus.",
            )
        if not checksum.matches(paths):
            self.differing.append(names[0] if len(names) == 1 else f"{len(names)} files in {paths[0].parent.name}")
        return paths


@dataclass(frozen=True)
class _Entry:
    """A corpus in the catalog. `choose` picks its train and dev files from a folder."""

    repository: Repository
    checksums: dict[str, Checksum]
    choose: Callable[[_Folder, dict[str, Checksum]], Files]


def _ewt(folder: _Folder, checksums: dict[str, Checksum]) -> Files:
    train, dev = (folder.files([f"en_ewt-ud-{split}.conllu"], checksums[split]) for split in ("train", "dev"))
    return Files(train, dev)


def _uner(folder: _Folder, checksums: dict[str, Checksum]) -> Files:
    present = {split for split in checksums if (folder.path / f"en_ewt-ud-{split}.iob2").is_file()}
    fit_on = "test" if folder.local and "train" not in present and "test" in present else "train"
    train, dev = (folder.files([f"en_ewt-ud-{split}.iob2"], checksums[split]) for split in (fit_on, "dev"))
    message = "This copy has no en_ewt-ud-train.iob2, so the test file is fitted on, and the dev file evaluated."
    return Files(train, dev, [Note(code="fitted-on-test", message=message)] if fit_on == "test" else [])


def _gum(folder: _Folder, checksums: dict[str, Checksum]) -> Files:
    (listing,) = folder.files(["splits.md"], checksums["splits"])
    documents: dict[str, list[str]] = {"train": [], "dev": []}
    section = ""
    for _, line in TextFile(listing).lines():
        if line.startswith("#"):
            section = line.strip("# ")
        elif section in documents and (match := re.fullmatch(r"\s*[*-] (\w+)\s*", line)):
            documents[section].append(f"const/{match[1]}.ptb")
    require(all(documents.values()), f"{listing} lists no train or no dev documents. Restore it from GUM's repository.")
    train, dev = (folder.files(sorted(documents[split]), checksums[split]) for split in ("train", "dev"))
    return Files(train, dev)


def _items(folder: _Folder, checksums: dict[str, Checksum]) -> Files:
    """One file, with no split."""
    ((name, checksum),) = checksums.items()
    return Files(folder.files([name], checksum), [])


_BLIMP = Repository("alexwarstadt/blimp", "3e56b06fcabca9b30822fc66435fca6b1aa40bb1")
_BLIMP_CHECKSUMS = {
    "anaphor_gender_agreement": "fd7d6e47196fa1310a251d3aa88ae9a62bb64d3cec35fc02617229d5799767e1",
    "distractor_agreement_relational_noun": "37c1553f4c6594b162256edce0f6b40bad1898b311c8aaa69605b526b6494a34",
}
CATALOG = {
    "ud-english-ewt": _Entry(
        Repository("UniversalDependencies/UD_English-EWT", "2fcdab1f0ec02d68d57b483c7ff3783e277e2297"),
        {
            "train": Checksum("634bc12d80b09eb636945607b049bc27ae2e75255ae549adc53892c4739a3a64"),
            "dev": Checksum("e238d9d7c6e1bb34a2aaae617ad60a4bd4a537bc549e5e5a5f600024f3da5192"),
        },
        _ewt,
    ),
    "uner-english-ewt": _Entry(
        Repository("UniversalNER/UNER_English-EWT", "8ed072de2fd24022cc62458997fe96a8fe191ea4"),
        {
            "train": Checksum("b2423d72f37f2226e56cbe750da76f820e6c36a9", git_blob=True),
            "dev": Checksum("0cafd881cf31d39897b6d588420fab8fbbe4423d271725c59921ac9dd49c0713"),
            "test": Checksum("821ad826d5f503ac03b4edc3fbc2174f21fbb005ec25863caf2051c434616d6e"),
        },
        _uner,
    ),
    "gum": _Entry(
        Repository("amir-zeldes/gum", "72ce5ac14978a324c2fd18d49484e65292cbe316"),
        {
            "splits": Checksum("957bad1a952eefbccd5b4807e1fc90a82ceadbbbe3a8f7de371d68883a1b40a6"),
            "train": Checksum("6f9dfb448743da436d685c4d9f543933e4308052379817426b6c1809e5aeaddb"),
            "dev": Checksum("7c64d83266c4675915072e4726f8e667108b6d0415dee565bb620760763856e8"),
        },
        _gum,
    ),
    AGREEMENT: _Entry(
        Repository("facebookresearch/colorlessgreenRNNs", "dbffbf0f2ef86c50bac204d7a2292862e1c6036f"),
        {
            "data/agreement/English/generated.tab": Checksum(
                "da6dd6390965f1292af8ffde649a8f18d39d67eec3c7d7a8dfc8559d35e8081b"
            )
        },
        _items,
    ),
}
NAMES = (*BUILT_IN, *CATALOG, f"{BLIMP}<paradigm>")


def is_named(name: str) -> bool:
    return name in (*BUILT_IN, *CATALOG) or re.fullmatch(rf"{BLIMP}\w+", name, re.ASCII) is not None


def _entry(name: str) -> _Entry:
    paradigm = name.removeprefix(BLIMP)
    return CATALOG.get(name) or _Entry(
        _BLIMP, {f"data/{paradigm}.jsonl": Checksum(_BLIMP_CHECKSUMS.get(paradigm))}, _items
    )


def corpus_files(name: str, root: str | None, cache_dir: Path) -> Files:
    """The named corpus's files, under `root` if there is one, else downloaded into `cache_dir`."""
    if name == SAMPLE:
        path = Path(corpora.__file__).parent / SAMPLE
        return Files([path / "train.conllu"], [path / "dev.conllu"])
    entry, name = _entry(name), name.partition("/")[0]
    if root is None:
        path = cache_dir / "corpora" / f"{name}-{entry.repository.commit[:12]}"
    else:
        path = _local_folder(Path(root).expanduser(), name, entry.repository)
    folder = _Folder(entry.repository, path, local=root is not None)
    files = entry.choose(folder, entry.checksums)
    if not folder.differing:
        return files
    message = (
        f"This copy of {name} differs from commit {entry.repository.commit[:7]} ({', '.join(folder.differing)}), "
        "so figures may differ from published ones."
    )
    return Files(files.train, files.dev, [*files.notes, Note(code="other-version", message=message)])


def _local_folder(root: Path, name: str, repository: Repository) -> Path:
    if not root.is_dir():
        raise AmnesicError(f"{root} is not a folder. Point --data.root at a clone of github.com/{repository.name}.")
    inside = (root / name, root / repository.name.partition("/")[2])
    return next((folder for folder in inside if folder.is_dir()), root)
