"""Atomic writes, after which a reader sees the old content or all of the new; and where the cache is."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

TEMPORARY_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write `content` (text as UTF-8) beside `path`, then move it into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def new_folder_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary folder to fill, which is renamed to `path` unless the block raises."""
    path.absolute().parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.absolute().parent, prefix=".", suffix=TEMPORARY_SUFFIX) as temporary:
        (folder := Path(temporary, "new")).mkdir()
        yield folder
        folder.replace(path)


def cache_folder(chosen: str | None = None) -> Path:
    """The cache folder: the chosen one, else `$AMNESIC_CACHE_DIR`, else the user's."""
    name = chosen or os.environ.get("AMNESIC_CACHE_DIR")
    return Path(name).expanduser() if name else user_cache_path("lightning-amnesic")
