"""Output files that are never half written, and whose text stays text in a spreadsheet."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from bayesgp.errors import InputError


def check_writable(path: str | Path) -> None:
    """Refuse now a path that `atomic` would refuse later."""
    with _beside(path):
        pass


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`. It replaces `path` if the block succeeds, and is removed if not."""
    with _beside(path) as (temporary, target):
        yield temporary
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
        temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
        temporary.touch(exist_ok=False)
        try:
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write UTF-8 CSV without the index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.rename(columns=_as_text)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(j, frame.iloc[:, j].astype(object).map(_as_text))
    with atomic(path) as temporary:
        safe.to_csv(temporary, index=False, compression=None)


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell):
        return "'" + cell
    return cell
