"""On-disk LRU cache of object code, with a SHA-256 checksum in each entry.

An entry that is missing, corrupt or unwritable only causes a recompilation. Processes therefore need no lock to share
the directory, or to prune it while others read and write.
"""

import contextlib
import hashlib
import os
import re
import time
from pathlib import Path

import platformdirs

from grove3d.core.files import TEMPORARY_FILE_PATTERN, open_atomic

MAX_CACHE_BYTES = 1 << 27
"""Size above which the least recently used entries are evicted. It holds about ten thousand entries."""

_ENTRY_NAME_PATTERN = re.compile(r"\w+_[0-9a-f]{32}")
"""Matches the names that `codegen.load_function` generates. The GROVE3D_CACHE directory may contain unrelated files."""
_TEMPORARY_FILE_MAX_AGE_SECONDS = 24 * 3600
_DIGEST_SIZE = hashlib.sha256().digest_size
_bytes_until_pruning = 0


def get_cache_directory() -> Path:
    """Return GROVE3D_CACHE or the user's cache directory. Raise OSError if the user has no home directory."""
    if override := os.environ.get("GROVE3D_CACHE"):
        return Path(override)
    with contextlib.suppress(RuntimeError):  # platformdirs raises this or, in older releases, leaves "~" unexpanded
        if (default_directory := platformdirs.user_cache_path("grove3d", appauthor=False)).is_absolute():
            return default_directory
    raise OSError("no home directory for the kernel cache; set GROVE3D_CACHE to a writable directory")


def _compute_checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read_entry(name: str) -> bytes | None:
    """Return the object code cached as `name`, or None if the entry is missing or fails its checksum."""
    try:
        contents = (get_cache_directory() / name).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(get_cache_directory() / name)  # mtime records the last use: many file systems do not update atime
    checksum, code = contents[:_DIGEST_SIZE], contents[_DIGEST_SIZE:]
    return code if _compute_checksum(name, code) == checksum else None


def write_entry(name: str, code: bytes) -> None:
    """Atomically cache `code` as `name`, ignoring I/O errors.

    Pruning runs only here, and only periodically, so a process with a warm cache never lists the directory.
    """
    global _bytes_until_pruning
    with contextlib.suppress(OSError):
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        _bytes_until_pruning -= len(code)
        if _bytes_until_pruning < 0:
            _bytes_until_pruning = MAX_CACHE_BYTES // 16
            _prune_entries(MAX_CACHE_BYTES - _bytes_until_pruning)
        with open_atomic(get_cache_directory() / name) as file:
            file.write(_compute_checksum(name, code) + code)


def _prune_entries(remaining_bytes: int) -> None:
    """Keep the most recently used entries that fit in `remaining_bytes`, and delete stale temporary files."""
    entries = []
    for file in list(os.scandir(get_cache_directory())):
        with contextlib.suppress(OSError):  # another process deleted the file
            if _ENTRY_NAME_PATTERN.fullmatch(file.name):
                entries.append((file.stat().st_mtime, file.stat().st_size, file.path))
            elif (
                TEMPORARY_FILE_PATTERN.fullmatch(file.name)
                and file.stat().st_mtime < time.time() - _TEMPORARY_FILE_MAX_AGE_SECONDS
            ):
                os.unlink(file)
    for _, size, path in sorted(entries, reverse=True):
        remaining_bytes -= size
        if remaining_bytes < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
