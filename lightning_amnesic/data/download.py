"""Fetching a corpus's files from one commit of a GitHub repository."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from lightning_amnesic.errors import AmnesicError, one_line
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.locks import taking_turns

HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 30
_MAX_BYTES = 64 * 2**20
_CONNECTIONS = 4


@dataclass(frozen=True)
class Checksum:
    """The SHA-256 of some files' contents in order, or the id that git gives to one file.

    With no value, any content will do.
    """

    value: str | None
    git_blob: bool = False

    def matches(self, paths: Sequence[Path]) -> bool:
        try:
            return self.matches_contents(path.read_bytes() for path in paths)
        except OSError:
            return False

    def matches_contents(self, contents: Iterable[bytes]) -> bool:
        digest = hashlib.sha1() if self.git_blob else hashlib.sha256()
        for content in contents:
            if self.git_blob:
                digest.update(b"blob %d\0" % len(content))
            digest.update(content)
        return self.value in (None, digest.hexdigest())


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str

    def fetch(self, names: Sequence[str], checksum: Checksum, folder: Path) -> None:
        """Make sure that `folder` holds these files. Missing or damaged ones are downloaded, and checked first."""
        paths = [folder / name for name in names]
        if checksum.matches(paths):
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with taking_turns(folder / ".lock"):
                # Another process may have fetched them while this one waited.
                if not checksum.matches(paths):
                    for path, content in zip(paths, self._download(names, checksum), strict=True):
                        write_atomically(path, content)
        except OSError as error:
            raise AmnesicError(
                f"Cannot store the corpus in {folder} ({error.strerror}). Choose another --data.cache_dir."
            ) from error

    def _download(self, names: Sequence[str], checksum: Checksum) -> list[bytes]:
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            contents = list(pool.map(self._get, names))
        if not checksum.matches_contents(contents):
            what = self._url(names[0]) + (f" and {len(names) - 1} more files" if len(names) > 1 else "")
            raise AmnesicError(f"The download of {what} has the wrong checksum, and was not kept. {self._remedy()}")
        return contents

    def _get(self, name: str) -> bytes:
        try:
            with urlopen(self._url(name), timeout=_TIMEOUT_SECONDS) as response:
                return response.read(_MAX_BYTES)
        except (OSError, HTTPException) as error:
            raise AmnesicError(f"Cannot download {self._url(name)} ({one_line(error)}). {self._remedy()}") from error

    def _url(self, name: str) -> str:
        return f"{HOST}/{self.name}/{self.commit}/{name}"

    def _remedy(self) -> str:
        return f"Try again, or clone github.com/{self.name} and point --data.root at the clone."
