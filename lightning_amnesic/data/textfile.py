"""A file as numbered lines of text, whatever its compression, encoding and line endings."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lightning_amnesic.data.limits import MAX_JSON_ARRAY_CHARACTERS, MAX_LINE_CHARACTERS
from lightning_amnesic.errors import AmnesicError, one_line

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_JSON_ARRAY = re.compile(r'\s*\[\s*\{\s*"')
_UNDECODED = re.compile("[\ud800-\udfff]")
_SET_ENCODING = "Save it as UTF-8, or name its encoding with --data.encoding, such as cp1252 or utf-16-le."


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str | None = None

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def error(self, line: int, message: str) -> AmnesicError:
        return AmnesicError(f"{self.place(line)}: {message}")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text. Only CR and LF end a line: U+2028 and its kin can be part of a word."""
        try:
            with self.path.open("rb") as raw:
                stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                start = stream.peek(4)
                encoding = next((name for mark, name in _MARKS if start.startswith(mark)), self.encoding or "utf-8")
                # Escaping bad bytes, and looking for them afterwards, finds the line that holds them.
                with io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape") as text:
                    yield from self._checked_lines(text, encoding.removesuffix("-sig"))
        except UnicodeError as error:
            raise AmnesicError(f"{self.path} cannot be decoded ({one_line(error)}). {_SET_ENCODING}") from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise AmnesicError(f"{self.path} is a damaged gzip file ({error}). Get a whole copy.") from error
        except OSError as error:
            raise AmnesicError(f"{self.path}: {error.strerror}. Check the path and its permissions.") from error

    def _checked_lines(self, text: io.TextIOWrapper, encoding: str) -> Iterator[tuple[int, str]]:
        number = 0
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            limit = MAX_LINE_CHARACTERS
            if number == 1 and _JSON_ARRAY.match(line) and line[-1] != "\n":  # as `json.dump` writes it
                line += text.readline(limit := MAX_JSON_ARRAY_CHARACTERS)
            line = line.removesuffix("\n")
            if "\0" in line:
                raise self.error(number, f"a NUL byte, so binary data or an unknown encoding. {_SET_ENCODING}")
            if len(line) > limit:
                raise self.error(number, f"longer than the limit of {limit:,} characters. Split it.")
            if not line.isascii():
                if _UNDECODED.search(line):
                    raise self.error(number, f"this is not {encoding} text. {_SET_ENCODING}")
                # Joining files leaves their byte-order marks at the start of lines. A lone one may be a word.
                if line[0] == "\ufeff" and line[1:2] not in ("\t", " ", ",", ";"):
                    line = line[1:]
            yield number, line
