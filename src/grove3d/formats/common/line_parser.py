"""Parallel parser for line-oriented numeric text (OBJ, STL, PLY): yields arrays, and line numbers for errors."""

import re
from collections.abc import Iterable

import numpy as np

from grove3d.core import thread_pool
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import FormatError
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.number_scanner import NumberScanner, ScanResult, pack_keyword
from grove3d.formats.common.text_encoding import format_token

_CHUNK_BYTES = 1 << 20
"""Bytes scanned per task, small enough for the scanner's buffers to stay in cache."""

_LINE_END = re.compile(rb"[\r\n]")
_LINE_CONTINUATION = re.compile(rb"\\[ \t]*(?:\r\n|\r|\n)")
_MAX_COMMENT_LENGTH = 4096
_NUMBER = re.compile(rb"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_NOT_FINITE = re.compile(rb"[-+]?(?:nan\S*|inf(?:inity)?|1[.,]#\w+)", re.IGNORECASE)


def _replace_continuation(continuation: re.Match[bytes]) -> bytes:
    """Return spaces to replace a backslash and its line terminator, unless they end a comment."""
    text, end = continuation.string, continuation.start()
    comment_start = text.rfind(b"#", max(end - _MAX_COMMENT_LENGTH, 0), end)
    return (
        continuation[0]
        if comment_start >= 0 and not _LINE_END.search(text, comment_start, end)
        else b" " * len(continuation[0])
    )


class ParsedLines:
    """The lines of `text` from byte offset `start`, indexed from 0. Blank lines and `#` comments are skipped.

    A non-numeric token parses as NaN, and a decimal comma as a decimal point. With `has_keywords`, each line starts
    with a keyword. With `allow_continuation`, a trailing backslash continues a line. `ScanResult` describes the arrays.
    """

    def __init__(
        self,
        input_file: InputFile,
        text: bytes,
        start: int = 0,
        *,
        has_keywords: bool = True,
        allow_continuation: bool = False,
    ):
        self.input_file, self._original_text, self._has_keywords = input_file, text, has_keywords
        if allow_continuation and b"\\" in text:
            text = _LINE_CONTINUATION.sub(_replace_continuation, text)
        self._text = text = text if text.endswith(b"\n") and start < len(text) else text + b"\n"
        chunk_offsets = [start]
        while chunk_offsets[-1] < len(text):
            line_end = _LINE_END.search(text, chunk_offsets[-1] + _CHUNK_BYTES)
            chunk_offsets.append(line_end.end() if line_end else len(text))
        chunk_results: dict[int, ScanResult] = {}
        chunk_indices = iter(range(len(chunk_offsets) - 1))

        def scan_chunks(_: int) -> None:
            scanner = NumberScanner(int(np.diff(chunk_offsets).max()))
            for chunk_index in chunk_indices:
                chunk_results[chunk_index] = scanner.scan(
                    text, chunk_offsets[chunk_index], chunk_offsets[chunk_index + 1], has_keywords
                )

        thread_pool.run_parallel(scan_chunks, min(thread_pool.count_usable_cores(), len(chunk_offsets) - 1))
        fields = zip(*(chunk_results[chunk_index] for chunk_index in sorted(chunk_results)), strict=True)
        self.byte_offsets, self.keywords, self.value_counts, self.slash_token_counts, self.values = map(
            np.concatenate, fields
        )
        self.value_ends = self.value_counts.cumsum()
        """The exclusive end index of each line in `values`."""

    def find_keyword(self, keyword: bytes) -> NDArray:
        """Return the indices of the lines that start with `keyword`, ignoring case."""
        return np.flatnonzero(self.keywords == pack_keyword(keyword))

    def find_remaining(self, excluded: Iterable[NDArray]) -> NDArray:
        """Return the indices of the lines that are in none of the `excluded` index arrays."""
        is_remaining = np.ones(len(self.keywords), bool)
        for line_indices in excluded:
            is_remaining[line_indices] = False
        return np.flatnonzero(is_remaining)

    def get_text(self, line_index: int) -> bytes:
        start = self.byte_offsets[line_index]
        end = _LINE_END.search(self._text, start)
        return self._text[start : end.start() if end else None].strip(b"\0\x1a \t")

    def split_statement(self, line_index: int) -> tuple[bytes, bytes]:
        """Return the line's lower-case keyword and the rest of its text."""
        keyword, *rest = self.get_text(line_index).split(None, 1) or [b""]
        return keyword.lower(), b"".join(rest)

    def format_location(self, line_index: int) -> str:
        """Return "line N", where N is the 1-based line number in the original text."""
        preceding_text = self._original_text[: self.byte_offsets[line_index]]
        line_number = 1 + preceding_text.count(b"\n") + preceding_text.count(b"\r") - preceding_text.count(b"\r\n")
        return f"line {line_number}"

    def make_error(self, line_index: int, cause: str) -> FormatError:
        return self.input_file.make_error(self.format_location(line_index), cause)

    def gather_values(self, line_indices: NDArray) -> NDArray:
        """Return the concatenated values of `line_indices`, which must be ascending."""
        if not len(line_indices):
            return self.values[:0]
        first, last = line_indices[0], line_indices[-1] + 1
        values: NDArray = self.values[self.value_ends[first] - self.value_counts[first] : self.value_ends[last - 1]]
        if last - first == len(line_indices):
            return values
        is_selected = np.zeros(last - first, bool)
        is_selected[line_indices - first] = True
        return values[is_selected.repeat(self.value_counts[first:last])]

    def build_table(self, line_indices: NDArray, min_columns: int, max_columns: int, *, fill: float = 0) -> NDArray:
        """Return one row of `min_columns` to `max_columns` values per line, padding short rows with `fill`.

        NaN and infinity literals are accepted.
        """
        counts = self.value_counts.take(line_indices)
        if (slash_token_counts := self.slash_token_counts.take(line_indices)).any():
            self.check_tokens(line_indices[slash_token_counts > 0])
        if (is_too_short := counts < min_columns).any():
            self.check_tokens(line_indices[is_too_short][:1])
            raise self.make_error(
                line_indices[is_too_short.argmax()],
                f"expected {min_columns} numbers, not {counts[is_too_short.argmax()]}",
            )
        max_count = int(counts.max(initial=min_columns))
        if counts.min(initial=max_count) == max_count:
            table = self.gather_values(line_indices).reshape(-1, max_count)[:, :max_columns]
        else:
            columns = np.arange(min(max_count, max_columns))
            gathered = self.values.take((self.value_ends.take(line_indices) - counts)[:, None] + columns, mode="clip")
            table = np.where(columns < counts[:, None], gathered, fill)
        if np.isnan(table.min(initial=0)):
            self.check_tokens(line_indices[np.isnan(table).any(axis=1)])
        return table

    def check_tokens(self, line_indices: NDArray) -> None:
        """Raise FormatError if any of `line_indices` has a non-numeric token."""
        for line_index in line_indices.tolist():
            for token in self.get_text(line_index).split()[self._has_keywords :]:
                if token.startswith(b"#"):
                    break
                if not (_NUMBER.fullmatch(token) or _NOT_FINITE.fullmatch(token)):
                    raise self.make_error(line_index, f"{format_token(token)} is not a number")
