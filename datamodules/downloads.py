"""A download that goes on where an earlier one broke off."""

import contextlib
import os
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from datamodules import files
from datamodules.progress import OnProgress


class DownloadError(Exception):
    """The server did not give the file."""


def download(url: str, path: Path, md5: str, timeout: float, on_progress: OnProgress) -> None:
    """Puts the file with that checksum at `path`. Raises `OSError` only if the folder cannot be written.

    Each byte is written at its own offset, so processes that no lock keeps apart write the same file.
    """
    if _has_checksum(path, md5):
        return
    partial = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(1 + partial.exists()):  # what an earlier attempt left may be wrong
        _complete(url, partial, timeout, on_progress)
        with contextlib.suppress(FileNotFoundError):
            if _has_checksum(partial, md5):
                partial.replace(path)
                return
        if _has_checksum(path, md5):  # another process was faster
            return
        partial.unlink(missing_ok=True)
    raise DownloadError("its MD5 is not the published one")


def _has_checksum(path: Path, md5: str) -> bool:
    return path.is_file() and files.md5(path) == md5


def _complete(url: str, partial: Path, timeout: float, on_progress: OnProgress) -> None:
    """Fetches the rest of the file, and asks again for as long as each answer brings more of it."""
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        while True:
            size = file.seek(0, os.SEEK_END)
            try:
                for offset, chunk, total in _chunks(url, size, timeout):
                    file.seek(offset)
                    file.write(chunk)
                    on_progress(offset + len(chunk), max(total, offset + len(chunk)))
                return
            except DownloadError:
                if file.seek(0, os.SEEK_END) == size:
                    raise


def _chunks(url: str, start: int, timeout: float) -> Iterator[tuple[int, bytes, int]]:
    """Yields each piece from `start` on, or from 0 if the server cannot, with its offset and the total."""
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        with urlopen(request, timeout=timeout) as response:
            offset = start if response.status == HTTPStatus.PARTIAL_CONTENT else 0
            total = offset + (response.length or 0)
            while chunk := response.read1(1 << 20):
                yield offset, chunk, total
                offset += len(chunk)
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing was left
        raise DownloadError(str(error)) from error
    if offset < total:
        raise DownloadError(f"the connection broke after {offset:,} of {total:,} bytes")
