"""Downloading a corpus's files from one commit of a GitHub repository."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from lightning_amnesic.errors import AmnesicError, one_line, require
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.locks import taking_turns

HOST = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 30
_CONNECTIONS = 4


@dataclass(frozen=True)
class Checksum:
    """The SHA-256 of some files' contents in order or, with `git_blob`, the id that git gives to one file.

    If `value` is None, any content matches.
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
        """Download these files into `folder`, unless it holds them already. Nothing is stored before it is checked."""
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
        urls = [f"{HOST}/{self.name}/{self.commit}/{name}" for name in names]
        files = urls[0] + (f" and {len(urls) - 1} more files" if len(urls) > 1 else "")
        remedy = f"Try again, or clone github.com/{self.name} and point --data.root at the clone."
        try:
            # GUM has a file for each of its documents.
            with ThreadPoolExecutor(_CONNECTIONS) as pool:
                contents = list(pool.map(lambda url: urlopen(url, timeout=_TIMEOUT_SECONDS).read(), urls))
        except (OSError, HTTPException) as error:
            raise AmnesicError(f"Cannot download {files} ({one_line(error)}). {remedy}") from error
        require(
            checksum.matches_contents(contents),
            f"The download of {files} has the wrong checksum, and was not kept. {remedy}",
        )
        return contents
