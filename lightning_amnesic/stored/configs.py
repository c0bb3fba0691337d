"""Config files: the version of their format, and finding those that ship with the package."""

from pathlib import Path

from lightning_amnesic.errors import unknown

FORMAT_VERSION = 1
_HERE = Path(__file__).parent.parent
# A wheel has them inside the package, and a checkout beside it.
FOLDER = _HERE / "configs" if (_HERE / "configs").is_dir() else _HERE.parent / "configs"


def names() -> list[str]:
    return sorted(path.relative_to(FOLDER).with_suffix("").as_posix() for path in FOLDER.rglob("*.yaml"))


def resolve(name: str) -> str:
    """The path of a config, given a path or the name of a shipped one. A file of that name wins."""
    if Path(name).exists() and not Path(name).is_dir():
        return name
    short = name.removeprefix("configs/").removesuffix(".yaml")
    if short not in names():
        raise unknown("config file or shipped config", name, names())
    return str(FOLDER / f"{short}.yaml")
