"""Keeps JAX's compiled code on disk between runs. Nothing heavy is imported."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
import zlib
from pathlib import Path

import platformdirs

from bayesgp.utilities.errors import InputError

_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")  # JAX's name for one compiled program
SOUND = 16  # entries in a row, after which older ones are taken to be whole too
_exported: set[str] = set()  # folders that this module, and not the user, has put in the environment


def cache(folder: str | Path | None = None, *, megabytes: float = 1000) -> Path | None:
    """Keep compiled code on disk, as the command line does, so that the next process does not compile it again.

    This sets JAX's persistent compilation cache, for the whole process. Results do not change. Compiled code is run
    as it is found, so use no folder that others can write to.

    Args:
        folder: where to keep it. If left out, it is `JAX_COMPILATION_CACHE_DIR` if that is set, and else the user's
            cache folder, which the command line shares.
        megabytes: each call deletes the least recently used programs beyond this size. A folder that only
            `JAX_COMPILATION_CACHE_DIR` names may serve other programs too, and loses only torn entries.

    Returns:
        The folder, or None if the user's cache folder cannot be written. Fits then run without a cache.

    Raises:
        InputError: `folder` cannot be written, or `megabytes` is not a positive number.

    Example:
        >>> import bayesgp as bg
        >>> folder = bg.cache()
    """
    if isinstance(megabytes, bool) or not isinstance(megabytes, int | float) or not megabytes > 0:
        raise InputError(f"megabytes must be a positive number, and is {megabytes!r}.")
    if folder is not None and not isinstance(folder, str | Path):
        raise InputError(f"folder must be a path, and is {folder!r}.")
    named = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if folder is None and named and named not in _exported:
        _remove_torn(_entries(Path(named)))
        _direct_jax(named)
        return Path(named)
    try:
        path = platformdirs.user_cache_path("bayesgp") / "jax" if folder is None else Path(folder).expanduser()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, RuntimeError) as error:  # not writable, or no home folder
        if folder is None:
            return None
        raise InputError(f"Cannot keep compiled code in {folder}: {error}.") from None
    _remove_torn(_entries(path))
    _trim(_entries(path), megabytes * 1e6)
    _direct_jax(str(path.absolute()))
    return path.absolute()


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in folder.glob("*-cache"):
        if _ENTRY.fullmatch(path.name):
            with contextlib.suppress(OSError):  # another process has deleted it
                found[path] = path.stat()
    return found


def _is_torn(content: bytes) -> bool:
    """Whether an entry stops short. JAX compresses with zlib, or with Zstandard where that is installed."""
    try:
        if content.startswith(b"(\xb5/\xfd"):
            name = "compression.zstd" if sys.version_info >= (3, 14) else "zstandard"
            importlib.import_module(name).decompress(content)
        elif content[:1] in (b"", b"x"):
            zlib.decompress(content)
    except ImportError:
        return False
    except Exception:  # each library has its own error
        return True
    return False


def _remove_torn(entries: dict[Path, os.stat_result]) -> None:
    """JAX writes an entry in place, and never again, so an interrupted one would warn at every later run.

    It is the last that its process wrote, so only the newest are looked at.
    """
    sound = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        with contextlib.suppress(OSError):
            if _is_torn(path.read_bytes()):
                path.unlink()
                sound = 0
            else:
                sound += 1
                os.utime(path, ns=(entries[path].st_atime_ns, entries[path].st_mtime_ns))  # this was no use of it
        if sound == SOUND:
            return


def _trim(entries: dict[Path, os.stat_result], size: float) -> None:
    """JAX's own limit would lock and list the folder at each write, and fails on programs stored without it."""
    for path in sorted(entries, key=lambda path: -max(entries[path].st_atime, entries[path].st_mtime)):
        size -= entries[path].st_size
        if size < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _direct_jax(folder: str) -> None:
    least_seconds = os.environ.get("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "jax" not in sys.modules:  # it reads these as it is imported
        if os.environ.get("JAX_COMPILATION_CACHE_DIR") != folder:
            _exported.add(folder)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = least_seconds
        return

    import jax
    from jax.experimental.compilation_cache import compilation_cache

    jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least_seconds))
    compilation_cache.set_cache_dir(folder)
    compilation_cache.reset_cache()  # or the first compilation's choice of folder would hold
