"""Encoding, decoding and formatting of names and numbers in text formats."""

import codecs
from collections.abc import Iterable, Iterator

import numpy as np

from grove3d.core.attribute_types import NDArray

_COPYRIGHT_LABEL = "Copyright:"
_ROWS_PER_CHUNK = 1 << 15


def normalize_encoding(data: bytes) -> bytes:
    """Return `data` in an ASCII-compatible encoding without a byte-order mark. UTF-16 is converted to UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def decode_text(name: bytes) -> str:
    return name.decode(errors="replace")


def decode_file_name(name: bytes) -> str:
    """Decode `name`, preserving bytes that are not UTF-8. `os.fsdecode` raises for those on Windows."""
    return name.decode(errors="surrogateescape")


def format_token(token: bytes) -> str:
    """Return the first 40 bytes of `token`, quoted for an error message."""
    return repr(decode_text(token[:40]))


def sanitize_name(name: str) -> str:
    """Return `name` without control characters, repeated spaces or a trailing backslash, to end a line."""
    return " ".join("".join(character if character.isprintable() else " " for character in name).split()).rstrip("\\ ")


def format_copyright(comment_prefix: str, notice: str) -> list[str]:
    """Return a comment line that starts with `comment_prefix` for each line of the copyright `notice`."""
    return [f"{comment_prefix} {_COPYRIGHT_LABEL} {sanitize_name(line)}" for line in notice.splitlines()]


def parse_copyright(comment_prefix: str, lines: Iterable[bytes]) -> str:
    """Return the notice that `format_copyright` wrote among `lines`."""
    prefix = f"{comment_prefix} {_COPYRIGHT_LABEL} ".encode()
    return "\n".join(decode_text(line.removeprefix(prefix)) for line in lines if line.startswith(prefix))


def format_rows(pattern: str, *tables: NDArray) -> Iterator[bytes]:
    """Yield `pattern % row`, in chunks, for each row of the horizontally stacked `tables`."""
    for start in range(0, len(tables[0]), _ROWS_PER_CHUNK):
        rows = np.hstack([table[start : start + _ROWS_PER_CHUNK] for table in tables])
        yield (pattern * len(rows) % tuple(rows.ravel().tolist())).encode()


def get_number_format(array: NDArray) -> str:
    """Return a printf format, with a leading space, that round-trips the dtype of `array`."""
    return " %d" if array.dtype.kind != "f" else " %.9g" if array.dtype == np.float32 else " %r"
