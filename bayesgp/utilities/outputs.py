"""Output files that are never half written."""

import os
import platform
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bayesgp.utilities.errors import InputError

_PREFIX = f".bayesgp-{zlib.crc32(platform.node().encode()):08x}-"  # of this machine's temporary files
_unfinished: set[Path] = set()


def check_writable(path: str | Path) -> None:
    """Refuse now a path that `atomic` would refuse later."""
    with _beside(path):
        pass


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`. It replaces `path` if the block succeeds, and is removed if not."""
    with _beside(path) as (temporary, target):
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream)  # some file systems admit only now that they are full
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)


@contextmanager
def _beside(path: str | Path) -> Iterator[tuple[Path, Path]]:
    try:
        target = Path(os.path.realpath(path))
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
        _remove_orphans(target.parent)
        temporary = target.with_name(f"{_PREFIX}{os.getpid()}-{uuid.uuid4().hex}{target.suffix}")
        _unfinished.add(temporary)
        try:
            temporary.touch(exist_ok=False)
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
            _unfinished.discard(temporary)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _remove_orphans(folder: Path) -> None:
    """Remove the temporary files of processes that were killed as they wrote."""
    for path in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError, ValueError, OverflowError):
            if not psutil.pid_exists(int(path.name.removeprefix(_PREFIX).partition("-")[0])):
                path.unlink()


def discard_unfinished() -> None:
    """Remove the temporary files of the writes in progress, before the process ends abruptly."""
    for temporary in list(_unfinished):
        with suppress(OSError):
            temporary.unlink()
