"""Metier's directories, atomic writes, and the archive format of models, taxonomies and indexes."""

import json
import os
import platform
import secrets
import sys
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from metier.errors import MetierError

PACKAGE_DATA = Path(__file__).parent / "data"
_HEADER_NAME = "metier.json"
_MAX_ARCHIVE_BYTES = 8 * 2**30
_OTHER_HOST_EXPIRY_SECONDS = 24 * 3600


def get_data_directory() -> Path:
    """Return the directory of installed taxonomies and caches: METIER_HOME, or the platform's default."""
    from platformdirs import user_data_path

    return Path(os.environ.get("METIER_HOME") or user_data_path("metier", appauthor=False)).expanduser()


def check_replaceable(path: Path) -> None:
    """Raise `MetierError` unless `path` is a regular file, or a new name in an existing directory."""
    path = path.expanduser()
    if path.exists() and not path.is_file():
        kind = "directory" if path.is_dir() else "device or pipe"
        raise MetierError(f"{path} is a {kind}. Name a file to write.")
    if not path.resolve().parent.is_dir():
        raise MetierError(f"Cannot write {path.name}: there is no directory {path.parent}.")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is deleted otherwise."""
    check_replaceable(path)
    path = path.expanduser().resolve()
    _remove_abandoned_files(path.parent)
    temporary_path = path.with_name(f"{_get_host_prefix()}{secrets.token_hex(6)}.part")
    lock_path = temporary_path.with_suffix(".lock")
    try:
        # The lock is taken before the temporary file exists, so no other process can find that file unlocked.
        # It is a separate file because locks on SMB shares block writes through other descriptors.
        with lock_path.open("xb") as lock_file:
            _try_lock(lock_file)
            # A private file that is replaced stays private.
            temporary_path.touch(path.stat().st_mode & 0o777 if path.exists() else 0o666)
            yield temporary_path
            if path.exists():
                # Otherwise a power failure after the rename can lose both the old contents and the new.
                with temporary_path.open("rb+") as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        if error.errno and (
            error.filename is None or str(error.filename) in (str(temporary_path), str(lock_path))
        ):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        for leftover_path in (temporary_path, lock_path):
            with suppress(OSError):
                leftover_path.unlink()


def _get_host_prefix() -> str:
    """Return the prefix of this host's temporary files."""
    return f".metier-{zlib.crc32(os.fsencode(platform.node())):08x}-"


def _try_lock(file: BinaryIO) -> bool:
    """Lock `file` until it is closed. Return False if it is locked already, or locks are not supported."""
    if sys.platform == "win32":
        return True  # Windows refuses to delete an open file, which serves as the lock.
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files in `directory` whose writer was killed, which releases its lock."""
    for temporary_path in directory.glob(f".metier-{'[0-9a-f]' * 8}-{'[0-9a-f]' * 12}.part"):
        with suppress(OSError):
            # Some network file systems keep locks on each host, so another host's writer may be alive.
            is_recent = time.time() - temporary_path.stat().st_mtime < _OTHER_HOST_EXPIRY_SECONDS
            if is_recent and not temporary_path.name.startswith(_get_host_prefix()):
                continue
            lock_path = temporary_path.with_suffix(".lock")
            with lock_path.open("rb+") as lock_file:
                is_abandoned = _try_lock(lock_file)
            if is_abandoned:
                lock_path.unlink()
                temporary_path.unlink()


def write_archive(
    path: Path, *, kind: str, version: int, header: Mapping[str, Any], members: Mapping[str, bytes]
) -> None:
    """Write a ZIP archive atomically. Equal contents give equal bytes.

    Args:
        path: The file to write.
        kind: The kind of content, such as "model", which `read_archive` checks.
        version: The format version of that kind.
        header: Further JSON entries of the header.
        members: The other files of the archive, by name.
    """
    text = json.dumps({"kind": kind, "version": version, **header}, indent=2, ensure_ascii=False)
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in {_HEADER_NAME: text.encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)


def read_archive(path: Path, *, kind: str, version: int) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the header and members that `write_archive` wrote.

    Raises:
        MetierError: If the file is missing, damaged or too large, is not of `kind`, or has a format newer
            than `version`.
    """
    path = path.expanduser()
    if not path.is_file():
        raise MetierError(f"There is no {kind} file {path}.")
    with path.open("rb") as file, wrap_parse_errors(path, kind), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_ARCHIVE_BYTES:
            raise MetierError(
                f"{path} unpacks to more than {_MAX_ARCHIVE_BYTES // 2**30} GB, the limit for a {kind}."
            )
        header = json.loads(archive.read(_HEADER_NAME))
        if header["kind"] != kind:
            raise MetierError(f"{path} holds a {header['kind']}, not a {kind}.")
        if header["version"] > version:
            raise MetierError(
                f"{path} has {kind} format {header['version']}, and this Metier reads up to {version}. "
                "Upgrade Metier."
            )
        return header, {name: archive.read(name) for name in archive.namelist() if name != _HEADER_NAME}


@contextmanager
def wrap_parse_errors(path: Path, kind: str) -> Iterator[None]:
    """Convert any library's parse error within the block to a `MetierError` that names `path`."""
    try:
        yield
    except MetierError, ImportError, MemoryError, PermissionError:
        raise
    except Exception as error:
        raise MetierError(f"{path} is damaged or truncated, or is not a Metier {kind}.") from error
