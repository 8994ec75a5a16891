"""The one place where a file becomes text, however it was saved."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator

from jaxsim.errors import JaxsimError

FilePath = str | os.PathLike[str]

MAX_BYTES = 1 << 30  # also after decompression
MAX_LINE = 1 << 24
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _too_large(path: FilePath) -> JaxsimError:
    return JaxsimError(
        f"the file holds more than {MAX_BYTES:,} bytes, which is the limit.",
        "keep fewer iterations in it.",
        path,
    )


def _read_bounded(stream: io.BufferedIOBase, path: FilePath) -> bytes:
    content = io.BytesIO()
    while block := stream.read(1 << 22):
        if content.write(block) and content.tell() > MAX_BYTES:
            raise _too_large(path)
    return content.getvalue()


def read_bytes(path: FilePath) -> bytes:
    """A file's content, decompressed if it is gzip."""
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise _too_large(path)
        with open(path, "rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            return _read_bounded(gzip.GzipFile(fileobj=file) if packed else file, path)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise JaxsimError(
            "the gzip data is damaged or cut short.", "copy it again.", path
        ) from None
    except OSError as error:
        cause = f"cannot read the file: {(error.strerror or 'unknown cause').lower()}."
        raise JaxsimError(cause, "check the path.", path) from None


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return [encoding]
    # Without a mark, UTF-16 shows as a zero in every other byte.
    head = data[:4096]
    for encoding, high in ("utf-16-le", head[1::2]), ("utf-16-be", head[::2]):
        if high.count(0) > 0.8 * len(high):
            return [encoding]
    return ["utf-8-sig", "cp1252"]


def read_text(path: FilePath) -> str:
    """A file's text, with every line ended by a newline alone. An empty file is an error."""
    data = read_bytes(path)
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            break
        if not text or text.isspace():
            raise JaxsimError("the file is empty.", "check that it was written in full.", path)
        # A no-break space is a space, and DOS marks the end of a file with control-Z.
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").rstrip("\x1a")
    raise JaxsimError("the file is not text.", "save it as plain text in UTF-8.", path)


def content_lines(text: str, path: FilePath) -> Iterator[tuple[int, str]]:
    """(number, line) for each line that is neither blank nor a `#` comment.

    Spaces, and the empty cells that a spreadsheet adds, are trimmed from both ends.
    """
    number, begin = 0, 0
    while begin < len(text):
        end = text.find("\n", begin)
        end = len(text) if end < 0 else end
        number += 1
        if end - begin > MAX_LINE:
            cause = f"the line is longer than {MAX_LINE:,} characters, which is the limit."
            raise JaxsimError(cause, "put each record on a line of its own.", path, number)
        line, begin = text[begin:end].strip(' \t\f,;"\ufeff'), end + 1
        if line and line[0] != "#":
            yield number, line


def is_whole(token: str) -> bool:
    """Whether a token is a plain whole number that fits in 64 bits."""
    return token.isascii() and token.isdigit() and len(token) <= 18


def skipped_lines(numbers: list[int], where: str) -> list[str]:
    """A note that says which lines a reader passed over, if any."""
    if not numbers:
        return []
    if len(numbers) == 1:
        return [f"Line {numbers[0]}, {where}, was not read."]
    return [f"Lines {numbers[0]} to {numbers[-1]}, {where}, were not read."]
