"""A file as numbered lines of text."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path

from lightning_amnesic.data.limits import MAX_JSON_ARRAY_CHARACTERS, MAX_LINE_CHARACTERS
from lightning_amnesic.errors import AmnesicError, one_line

END_OF_FILE = "\x1a"
"""DOS programs end a file with this character."""

_WITH_BYTE_ORDER_MARK = ("utf-8-sig", "utf-16", "utf-32")
_JSON_ARRAY = re.compile(r'\s*(\{\s*".*?)?\[\s*\{\s*"')
_UNDECODED = re.compile("[\ud800-\udfff]")
_SET_ENCODING = "Save it as UTF-8, or name its encoding with --data.encoding, such as cp1252 or utf-16-le."
_IF_BINARY = "If it is gzipped, end its name in .gz; if it is a workbook or Parquet, set --data.format."


@dataclass(frozen=True)
class TextFile:
    """A file in UTF-8, unless a byte-order mark or `encoding` says otherwise. It is gzipped if its name ends in .gz."""

    path: Path
    encoding: str | None = None

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def error(self, line: int, message: str) -> AmnesicError:
        return AmnesicError(f"{self.place(line)}: {message}")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text. Only CR and LF end a line, since U+2028 and the like can be part of a word."""
        try:
            with gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb") as stream:
                # Of this function's answers, only those that a byte-order mark gives are more than a guess.
                detected = json.detect_encoding(stream.peek(4))
                encoding = detected if detected in _WITH_BYTE_ORDER_MARK else self.encoding or "utf-8"
                # Escaping bad bytes, and looking for them afterwards, finds the line that holds them.
                yield from self._checked_lines(TextIOWrapper(stream, encoding, errors="surrogateescape"))
        except UnicodeError as error:
            raise AmnesicError(f"{self.path} cannot be decoded ({one_line(error)}). {_SET_ENCODING}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise AmnesicError(
                f"{self.path} is not a whole gzip file ({one_line(error)}). Copy it again or, if it has been "
                "unpacked, take .gz off its name."
            ) from error
        except OSError as error:
            raise AmnesicError(f"{self.path}: {error.strerror}. Check the path and its permissions.") from error

    def _checked_lines(self, text: TextIOWrapper) -> Iterator[tuple[int, str]]:
        number = 0
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            limit = MAX_LINE_CHARACTERS
            # `json.dump` writes a whole corpus on one line, as an array or under a key.
            if number == 1 and _JSON_ARRAY.match(line) and line[-1] != "\n":
                line += text.readline(limit := MAX_JSON_ARRAY_CHARACTERS)
            line = line.removesuffix("\n")
            if "\0" in line:
                problem = "a NUL byte, so binary data or an unknown encoding."
                raise self.error(number, f"{problem} {_SET_ENCODING} {_IF_BINARY}")
            if len(line) > limit:
                raise self.error(number, f"longer than the limit of {limit:,} characters. Split it.")
            if not line.isascii():
                if _UNDECODED.search(line):
                    raise self.error(number, f"this is not {text.encoding.removesuffix('-sig')} text. {_SET_ENCODING}")
                # Joining files leaves their byte-order marks at the start of lines. A lone one may be a word.
                if line[0] == "\ufeff" and line[1:2] not in ("\t", " ", ",", ";"):
                    line = line[1:]
            yield number, line
